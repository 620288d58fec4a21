"""The jump-pad compiler. It turns bytes into bytes, and touches no process."""

from collections.abc import Sequence
from importlib import import_module

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Site
from stub.targets.bytecode.decode import Program
from stub.targets.pads.backend import Backend
from stub.targets.pads.conditions import Testing
from stub.targets.pads.site import Work, detour_site, pad_site

# How much of the program to pass as `code`, where there is so much.
CODE_LENGTH = 64

# By gdb's name for the CPU: a sub-package, and the name of a record in it.
_BACKENDS = {
    "i386:x86-64": ("x86", "AMD64"),
    "i386": ("x86", "I386"),
    "aarch64": ("aarch64", "AARCH64"),
    "riscv:rv64": ("riscv64", "RISCV64"),
}


def examine(arch: Architecture, address: int, code: bytes, conditions: Sequence[Program]) -> Site:
    """A pad that traps if any condition is true or has no value, and otherwise goes on."""
    return examine_work(arch, address, code, Testing(conditions))


def examine_work(arch: Architecture, address: int, code: bytes, work: Work) -> Site:
    return pad_site(arch, _backend(arch), address, code, work)


def examine_detour(arch: Architecture, address: int, code: bytes) -> Site:
    """A copy of one instruction and a jump back, which takes a thread past a trap."""
    return detour_site(arch, _backend(arch), address, code)


def _backend(arch: Architecture) -> Backend:
    if arch.gdb_name not in _BACKENDS:
        raise NoPad(f"there are no pads for {arch.gdb_name} programs")
    package, name = _BACKENDS[arch.gdb_name]
    backend: Backend = getattr(import_module(f"{__name__}.{package}"), name)
    return backend
