"""x86-64, and i386 as a 64-bit kernel runs it."""

from collections.abc import Iterable
from functools import cache, partial

from stub.targets.arch import SI_KERNEL, TRAP_BRKPT, TRAP_TRACE, Architecture, TrapAbi
from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.registers import NT_PRSTATUS, Probe
from stub.targets.arch.x86 import abi, debug_registers, instructions, xsave
from stub.targets.arch.x86.registers import register_file

_INT3 = b"\xcc"
# A step ends with TRAP_BRKPT if the instruction was a system call.
_TRAP_ABI = TrapAbi((_INT3,), (TRAP_TRACE, TRAP_BRKPT), trap_code=SI_KERNEL, pc_advance=1)


def architecture_for(probe: Probe | None) -> Architecture | None:
    """The size of the general regset gives the mode, and CPUID gives the other registers."""
    if probe is None:
        return _host_mode(8)
    return _matching(map(_host_mode, (8, 4)), probe)


def saved_architecture(probe: Probe) -> Architecture | None:
    return _matching((architecture(size, xsave.saved_layout(probe)) for size in (8, 4)), probe)


def _matching(modes: Iterable[Architecture], probe: Probe) -> Architecture | None:
    size = len(probe(NT_PRSTATUS) or b"")
    return next((mode for mode in modes if mode.pc.regset.size == size), None)


@cache
def _host_mode(word_size: int) -> Architecture:
    return architecture(word_size, xsave.host_layout())


def architecture(word_size: int, layout: xsave.XsaveLayout | None) -> Architecture:
    """The record for one mode of a CPU. Without a layout, the CPU has FXSAVE only."""
    long_mode = word_size == 8
    registers = register_file(word_size, layout)
    named = registers.by_name
    flags, sp = named["eflags"], named["rsp" if long_mode else "esp"]
    return Architecture(
        gdb_name="i386:x86-64" if long_mode else "i386",
        triple="x86_64-pc-linux-gnu" if long_mode else "i386-pc-linux-gnu",
        word_size=word_size,
        user_limit=1 << (56 if long_mode else 32),
        register_file=registers,
        pc=named["rip" if long_mode else "eip"],
        sp=sp,
        expedited=registers.registers[: registers.registers.index(flags) + 1],
        trap=_INT3,
        trap_abi=_TRAP_ABI._replace(context_at=8 if long_mode else None),
        syscalls=abi.syscalls(long_mode, named),
        linkage=abi.linkage(word_size, named),
        tls=abi.tls(word_size, named),
        triggers=debug_registers.trigger_model(word_size, flags),
        instructions=instructions.X86Instructions(word_size, layout),
        pad_backend=partial(_pad_backend, long_mode),
        red_zone=128 if long_mode else 0,
        hide_step=partial(abi.hide_trap_flag, flags, sp),
    )


@cache
def _pad_backend(long_mode: bool) -> Backend:
    from stub.targets.arch.x86.pads import AMD64, I386

    return AMD64 if long_mode else I386
