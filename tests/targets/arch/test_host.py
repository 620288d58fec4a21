import os
import subprocess
import sys

import pytest

from stub.targets.arch import host
from tests.rig.tools import x86_only


@x86_only
def test_the_regset_size_tells_the_mode():
    assert host.architecture_for({1: bytes(216)}.get) is host.host_architecture()
    assert host.architecture_for({1: bytes(216)}.get).gdb_name == "i386:x86-64"
    assert host.architecture_for({1: bytes(68)}.get).gdb_name == "i386"


def test_an_unknown_mode_is_named():
    with pytest.raises(host.UnsupportedCpu, match="72 bytes"):
        host.architecture_for({1: bytes(72)}.get)


def test_an_unknown_machine_is_named(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "m68k")))
    with pytest.raises(host.UnsupportedCpu, match="this CPU is m68k; trapline runs on x86_64"):
        host.host_architecture.__wrapped__()


def test_capstone_waits_until_it_is_needed():
    script = (
        "import sys; from stub.targets.arch.host import host_architecture as a;"
        "a(); print('capstone' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
