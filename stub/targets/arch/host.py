"""Which architecture record a thread on this machine needs."""

import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.arch.registers import NT_PRSTATUS, Probe

# By `uname -m`. Each package has an `architecture_for`, which takes None for "no thread at hand",
# and gives one and the same record for the same findings, or None for a mode that it does not know.
# Its `saved_architecture` does the like for a core file, and asks nothing of this CPU.
_PACKAGES = {
    "x86_64": "stub.targets.arch.x86",
    "aarch64": "stub.targets.arch.aarch64",
    "riscv64": "stub.targets.arch.riscv64",
}


class UnsupportedCpu(TargetError):
    """trapline has no record for this machine, or for one of its programs."""


@cache
def host_architecture() -> Architecture:
    """The architecture of the kernel and of trapline, less what only a thread can reveal."""
    architecture: Architecture | None = _package().architecture_for(None)
    assert architecture
    return architecture


def architecture_for(probe: Probe) -> Architecture:
    """The architecture of the stopped thread whose regsets `probe` reads."""
    return _known(_package().architecture_for(probe), probe)


def saved_architecture(probe: Probe) -> Architecture:
    """The architecture of the core file whose notes `probe` reads."""
    return _known(_package().saved_architecture(probe), probe)


def refuse_foreign(cpu: str) -> None:
    """Raise ValueError unless this machine runs programs for the CPU that an ELF file names."""
    ours = os.uname().machine
    if cpu != ours and (cpu, ours) != ("i386", "x86_64"):
        raise ValueError(f"it is from another kind of CPU, {cpu}, and this machine is {ours}")


def _known(architecture: Architecture | None, probe: Probe) -> Architecture:
    if architecture:
        return architecture
    raise UnsupportedCpu(
        f"the program runs in an unknown mode of this {os.uname().machine} CPU"
        f" ({len(probe(NT_PRSTATUS) or b'')} bytes of general registers)"
    )


def _package() -> ModuleType:
    machine = os.uname().machine
    if machine not in _PACKAGES:
        raise UnsupportedCpu(f"this CPU is {machine}; trapline runs on {', '.join(_PACKAGES)}")
    if sys.maxsize < 1 << 32:
        raise UnsupportedCpu(f"this Python is 32-bit; on {machine} trapline needs a 64-bit one")
    return import_module(_PACKAGES[machine])
