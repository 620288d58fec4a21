"""64-bit Arm, little-endian."""

from functools import cache

from stub.targets.arch import SI_USER, TRAP_TRACE, Architecture, SyscallAbi, TlsAbi, TrapAbi, native
from stub.targets.arch.aarch64 import debug_registers, registers, syscall_numbers
from stub.targets.arch.aarch64.instructions import Aarch64Instructions
from stub.targets.arch.aarch64.linkage import linkage
from stub.targets.arch.aarch64.registers import Extensions
from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.registers import NT_PRSTATUS, Probe

_SVC_0 = bytes.fromhex("010000d4")
# `brk` with the numbers of gdb, of clang's and gcc's __builtin_trap, and of __builtin_debugtrap.
_TRAPS = tuple((0xD4200000 | n << 5).to_bytes(4, "little") for n in (0, 1, 0x3E8, 0xF000))
_PROT_BTI = 0x10
_READ_DCZID = bytes.fromhex("e0003bd5 c0035fd6")  # mrs x0, dczid_el0; ret


def architecture_for(probe: Probe | None) -> Architecture | None:
    if probe is None:
        return architecture(Extensions(), 0, 0)
    if len(probe(NT_PRSTATUS) or b"") != registers.GENERAL.size:
        return None
    return architecture(registers.probe_extensions(probe), *debug_registers.probe_slots(probe))


saved_architecture = architecture_for


@cache
def architecture(extensions: Extensions, break_slots: int, watch_slots: int) -> Architecture:
    file = registers.register_file(extensions)
    named = file.by_name
    return Architecture(
        gdb_name="aarch64",
        triple="aarch64-unknown-linux-gnu",
        word_size=8,
        user_limit=1 << 52,
        register_file=file,
        pc=named["pc"],
        sp=named["sp"],
        expedited=file.features[0].registers,
        trap=_TRAPS[0],
        # A step ends with SI_USER after a system call.
        trap_abi=TrapAbi(_TRAPS, (TRAP_TRACE, SI_USER), context_at=128),
        syscalls=SyscallAbi(
            instructions=(_SVC_0,),
            number=named["x8"],
            current=registers.SYSTEM_CALL,
            arguments=tuple(named[f"x{n}"] for n in range(6)),
            result=named["x0"],
            table=syscall_numbers.AARCH64,
            rewinds_before_stop=True,
        ),
        linkage=linkage(named),
        tls=TlsAbi(
            lambda _, read: read(named["tpidr"]),
            dtv_offsets=(0, -8),  # glibc's, musl's
            static_blocks_below=False,
        ),
        triggers=debug_registers.trigger_model(break_slots, watch_slots),
        instructions=Aarch64Instructions("z" if extensions.sve else "v", _zeroed_block_size),
        pad_backend=_pad_backend,
        extra_rights=((b"bt", _PROT_BTI),),
    )


@cache
def _zeroed_block_size() -> int | None:
    dczid = native.evaluate(_READ_DCZID)
    return None if dczid is None else 4 << (dczid & 15)


def _pad_backend() -> Backend:
    from stub.targets.arch.aarch64.pads import BACKEND

    return BACKEND
