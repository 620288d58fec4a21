"""Programs with something planted in their heaps, built for each C library that can be read."""

import re
from pathlib import Path

import pytest

from tests.heap.libraries import BUILDS
from tests.rig.processes import Gdb

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def heap_program(build):
    def heap_program(source, libc="native", flags=()):
        own_flags, how = BUILDS[libc]()
        return build(PROGRAMS / source, "-w", *own_flags, *flags, **how)

    return heap_program


@pytest.fixture
def planted(heap_program, debug):
    """Return gdb, stopped in ready(). Its `told(name)` lists the addresses that were printed."""

    def planted(source, *arguments, libc="native", until="ready"):
        gdb = debug(heap_program(source, libc), *arguments, until=until)

        def told(name, count=1):
            gdb.server.wait_for(f"{name}=0x", count)
            return re.findall(rf"{name}=(0x\w+)", gdb.server.output)

        gdb.told = told
        return gdb

    return planted


@pytest.fixture
def run_each(serve, connect):
    """Run a program to ready() once for each list of arguments, with one server and one gdb."""

    def run_each(program, runs):
        server = serve(options=["--multi"])
        setup = [f"set remote exec-file {program}"]
        gdb = connect(server, program, setup=setup, mode="extended-remote")
        gdb("break ready")
        for arguments in runs:
            assert "Breakpoint 1, " in gdb(f"run {arguments}"), arguments
            yield gdb, server

    return run_each


@pytest.fixture(autouse=True)
def without_progress(monkeypatch):
    """Whether a command is slow enough to show progress depends on the machine."""
    call = Gdb.__call__
    progress = re.compile(r"^[A-Z][\w ']+(: \d+%|\.\.\.)\n", re.MULTILINE)
    monkeypatch.setattr(Gdb, "__call__", lambda *words: progress.sub("", call(*words)))
