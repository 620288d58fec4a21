"""The ways to build a program, each with another glibc or another layout of it."""

import sys

import pytest

from tests.rig.machine import ROOT
from tests.rig.tools import I386, x86_only


def _from_directory(directory, loader):
    return f"-Wl,--dynamic-linker={directory}/{loader}", f"-Wl,-rpath={directory}"


def _debian_13():
    sys.path.append(str(ROOT / "scripts"))
    from boards.cpus import cpu_named
    from boards.parts import SUITE, cached, unpack_debian

    cpu = cpu_named("x86-64")
    root = cached("libc-x86-64", SUITE, lambda root: unpack_debian(cpu, ["libc6"], root))
    return _from_directory(root / "usr/lib/x86_64-linux-gnu", "ld-linux-x86-64.so.2"), {}


def _i386():
    return _from_directory("/usr/i686-linux-gnu/lib", "ld-linux.so.2"), {"compiler": I386}


BUILDS = {
    "native": lambda: ((), {}),
    "static": lambda: (("-static",), {}),
    "debian-13": _debian_13,
    "i386": _i386,
}
EVERY_LIBC = [
    pytest.param("native", marks=pytest.mark.board),
    pytest.param("static", marks=pytest.mark.board),
    pytest.param("debian-13", marks=x86_only),
    pytest.param("i386", marks=x86_only),
]
