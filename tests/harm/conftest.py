import functools
import re

import pytest

from tests.points.helpers import results
from tests.rig.machine import run_there

QUIET = ["set print thread-events off"]


@pytest.fixture(scope="session")
def checked(build):
    """Build one of tests/programs/harm, and see that the variant passes undebugged."""
    undebugged = functools.cache(run_there)

    def checked(name, variant="", flags=(), **how):
        # Lazy binding takes thousands of instructions, which is slow where the program is stepped.
        program = build(f"harm/{name}.c", "-Wl,-z,now", *flags, **how)
        output = undebugged(program, *variant.split())
        if missing := re.search(r"UNSUPPORTED (.*)", output):
            pytest.skip(f"needs {missing[1]}")
        assert results(output) == ["ok"], f"it fails undebugged: {output}"
        return program

    return checked


def run_to_ready(gdb):
    assert "emporary breakpoint 1, " in gdb("tbreak ready", "continue")
    gdb("break done")


@pytest.fixture
def launch(checked, serve, connect):
    """Launch a program and run it to `ready`, with a breakpoint on `done`.

    The program's output is that of `gdb.program`, whether it is launched or attached to.
    """

    def launch(name, variant="", options=(), prefix=(), run=True, setup=(), **how):
        program = checked(name, variant, **how)
        server = serve(program, *variant.split(), options=options, prefix=prefix)
        gdb = connect(server, program, [*QUIET, *setup])
        gdb.program, gdb.program_pid = server, server.program_pid
        if run:
            run_to_ready(gdb)
        return gdb

    return launch


@pytest.fixture
def attach(checked, spawn, serve, connect):
    """Like `launch`, for a program that starts undebugged. `via` may stand in for the server.

    Without CAP_SYS_PTRACE, trapline can attach only to a program that has no more rights than it
    has. `both` is a prefix for the two of them.
    """

    def attach(name, variant="", options=(), prefix=(), run=True, via=None, both=(), **how):
        program = checked(name, variant, **how)
        child = spawn(*both, program, *variant.split(), "attached")
        pid = int(child.expect(r"WAITING (\d+)\n")[1])
        server = serve(pid, options=[*options, "--attach"], prefix=[*both, *prefix])
        gdb = connect(via(server) if via else server, program, QUIET)
        gdb.program, gdb.program_pid, gdb.file = child, pid, program
        if run:
            child.send("\n")
            run_to_ready(gdb)
        return gdb

    return attach
