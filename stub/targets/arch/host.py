"""Which architecture record a thread on this machine needs."""

import os
import sys
from functools import cache
from typing import Protocol

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.arch.registers import NT_PRSTATUS, Probe

# As `uname -m` spells them.
_MACHINES = ("x86_64", "aarch64", "riscv64")


class _CpuPackage(Protocol):
    """What each CPU's package offers. Both functions return None for a mode that is unknown."""

    def architecture_for(self, probe: Probe | None) -> Architecture | None:
        """Equal findings give the same object. `probe` is None if there is no thread to ask."""

    def saved_architecture(self, probe: Probe) -> Architecture | None:
        """This is for a core file, so it must ask nothing of the CPU that it runs on."""


class UnsupportedCpu(TargetError):
    """trapline has no record for this machine, or for one of its programs."""


@cache
def host_architecture() -> Architecture:
    """The architecture of this machine, without the features that only ptrace can discover."""
    architecture = _package().architecture_for(None)
    assert architecture
    return architecture


def architecture_for(probe: Probe) -> Architecture:
    """The architecture of the stopped thread whose regsets `probe` reads."""
    if architecture := _package().architecture_for(probe):
        return architecture
    raise UnsupportedCpu(
        f"the program runs in an unknown mode of this {os.uname().machine} CPU"
        f" ({len(probe(NT_PRSTATUS) or b'')} bytes of general registers)"
    )


def saved_architecture(probe: Probe) -> Architecture:
    """The architecture of the core file whose notes `probe` reads."""
    if architecture := _package().saved_architecture(probe):
        return architecture
    raise UnsupportedCpu(
        f"Cannot use the core file: no mode of this CPU has {len(probe(NT_PRSTATUS) or b'')} bytes"
        " of general registers. The gcore of a gdb on another kind of CPU may have cut them short"
    )


def refuse_foreign(cpu: str) -> None:
    """Raise ValueError unless this machine runs programs for the CPU that an ELF file names."""
    ours = os.uname().machine
    if cpu != ours and (cpu, ours) != ("i386", "x86_64"):
        raise ValueError(f"it is from another kind of CPU, {cpu}, and this machine is {ours}")


def _package() -> _CpuPackage:
    """Import the package for this machine's CPU, and no other."""
    machine = os.uname().machine
    if machine in _MACHINES and sys.maxsize < 1 << 32:
        raise UnsupportedCpu(f"this Python is 32-bit; on {machine} trapline needs a 64-bit one")
    if machine == "x86_64":
        from stub.targets.arch import x86

        return x86
    if machine == "aarch64":
        from stub.targets.arch import aarch64

        return aarch64
    if machine == "riscv64":
        from stub.targets.arch import riscv64

        return riscv64
    raise UnsupportedCpu(f"this CPU is {machine}; trapline runs on {', '.join(_MACHINES)}")
