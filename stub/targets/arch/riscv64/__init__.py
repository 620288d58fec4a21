"""64-bit RISC-V with compressed instructions, which every Linux distribution requires."""

import ctypes
from functools import cache, partial

from stub.diagnostics import warn
from stub.targets.arch import Architecture, SyscallAbi, TlsAbi, TrapAbi, native
from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.registers import NT_PRFPREG, NT_PRSTATUS, Probe
from stub.targets.arch.riscv64 import instructions, registers, syscall_numbers
from stub.targets.arch.riscv64.encoding import C_EBREAK, EBREAK, ECALL
from stub.targets.arch.riscv64.linkage import linkage
from stub.targets.arch.triggers import Pool, TriggerKind, TriggerModel, aligned_reach

_MOST_TRIGGERS = 32
_AT_HWCAP = 16
_HWCAP_VECTOR = 1 << ord("v") - ord("a")
_READ_VLENB = bytes.fromhex("732520c2 67800000")  # csrr a0, vlenb; ret


def architecture_for(probe: Probe | None) -> Architecture | None:
    if probe is None:
        return architecture(True, 0)
    if len(probe(NT_PRSTATUS) or b"") != registers.GENERAL.size:
        return None
    return architecture(bool(probe(NT_PRFPREG)), _vector_size())


def saved_architecture(probe: Probe) -> Architecture | None:
    if len(probe(NT_PRSTATUS) or b"") != registers.GENERAL.size:
        return None
    vlenb = (probe(registers.NT_RISCV_VECTOR) or b"")[32:40]
    return architecture(bool(probe(NT_PRFPREG)), int.from_bytes(vlenb, "little"))


@cache
def architecture(floating_point: bool, vector_size: int) -> Architecture:
    """The record for a CPU whose vector registers have so many bytes, or 0 if it has none."""
    file = registers.register_file(floating_point, vector_size)
    named = file.by_name
    return Architecture(
        gdb_name="riscv:rv64",
        triple="riscv64-unknown-linux-gnu",
        word_size=8,
        user_limit=1 << 56,
        register_file=file,
        pc=named["pc"],
        sp=named["sp"],
        expedited=file.features[0].registers,
        trap=C_EBREAK,
        # The kernel has no single step.
        trap_abi=TrapAbi((C_EBREAK, EBREAK), step_codes=(), context_at=128),
        syscalls=SyscallAbi(
            instructions=(ECALL,),
            number=named["a7"],
            current=named["a7"],
            arguments=tuple(named[f"a{n}"] for n in range(6)),
            result=named["a0"],
            table=syscall_numbers.RISCV64,
            rewinds_before_stop=True,
        ),
        linkage=linkage(named),
        tls=TlsAbi(
            lambda _, read: read(named["tp"]),
            dtv_offsets=(-8, -16),  # musl's, glibc's
            static_blocks_below=False,
            musl_dtv_bias=0x800,
        ),
        triggers=TriggerModel(
            pools=(Pool(frozenset(TriggerKind), _MOST_TRIGGERS),),
            reach=partial(aligned_reach, 8),
            ptrace=None,
            perf_works=True,
            stops_before_access=True,
        ),
        instructions=instructions.RiscvInstructions(),
        pad_backend=_pad_backend,
    )


@cache
def _vector_size() -> int:
    """Ask the CPU, because the kernel refuses the vector regset until a thread has used it."""
    if not ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_VECTOR:
        return 0
    size = native.evaluate(_READ_VLENB)
    if size is None:
        warn(
            "vector registers are hidden: this system forbids the executable memory that sizes them"
        )
    return size or 0


def _pad_backend() -> Backend:
    from stub.targets.arch.riscv64.pads import BACKEND

    return BACKEND
