import os
import subprocess
import sys

import pytest

from stub.targets.arch import host


def test_the_regset_size_tells_the_mode():
    assert host.architecture_for(216) is host.host_architecture()
    assert host.architecture_for(216).gdb_name == "i386:x86-64"
    assert host.architecture_for(68).gdb_name == "i386"


def test_an_unknown_mode_is_named():
    with pytest.raises(host.UnsupportedCpu, match="72 bytes"):
        host.architecture_for(72)


def test_an_unknown_machine_is_named(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "m68k")))
    monkeypatch.setattr(host, "_architectures", host._architectures.__wrapped__)
    with pytest.raises(host.UnsupportedCpu, match="this CPU is m68k; trapline runs on x86_64"):
        host.host_architecture()


def test_capstone_waits_until_it_is_needed():
    script = (
        "import sys; from stub.targets.arch.host import host_architecture as a;"
        "a(); print('capstone' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
