"""Which architecture record a thread on this machine needs."""

import os
import sys
from functools import cache
from importlib import import_module

from stub.targets import TargetError
from stub.targets.arch import Architecture

# By `uname -m`. Each package has `host_architectures()`, which gives the kernel's own first.
_PACKAGES = {"x86_64": "stub.targets.arch.x86"}


class UnsupportedCpu(TargetError):
    """trapline has no record for this machine, or for one of its programs."""


def host_architecture() -> Architecture:
    """The architecture of the kernel, and of trapline itself."""
    return _architectures()[0]


@cache
def architecture_for(general_regset_size: int) -> Architecture:
    """The architecture of a thread whose NT_PRSTATUS regset has this many bytes."""
    for architecture in _architectures():
        if architecture.pc.regset.size == general_regset_size:
            return architecture
    raise UnsupportedCpu(
        f"the program runs in an unknown mode of this {os.uname().machine} CPU"
        f" ({general_regset_size} bytes of general registers)"
    )


@cache
def _architectures() -> tuple[Architecture, ...]:
    machine = os.uname().machine
    if machine not in _PACKAGES:
        raise UnsupportedCpu(f"this CPU is {machine}; trapline runs on {', '.join(_PACKAGES)}")
    if sys.maxsize < 1 << 32:
        raise UnsupportedCpu(f"this Python is 32-bit; on {machine} trapline needs a 64-bit one")
    return tuple(import_module(_PACKAGES[machine]).host_architectures())
