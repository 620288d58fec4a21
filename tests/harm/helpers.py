"""How to run trapline with fewer rights, and how to see that a program has come to no harm."""

import os
import re
from contextlib import suppress

import pytest

from tests.points.helpers import results
from tests.rig.machine import run_there
from tests.rig.tools import eventually

WATCH = "watch -l *watched"
READ_WATCH = "rwatch -l *watched"
NO_HARDWARE = ("--disable", "hardware")


def without(*capabilities):
    """A prefix for trapline. A user other than root has none of these rights to begin with."""
    dropped = ",".join(f"-{name}" for name in capabilities)
    return ["setpriv", f"--bounding-set={dropped}"] if os.geteuid() == 0 else []


def on_boards(*values):
    return pytest.param(*values, marks=pytest.mark.board)


def notices(text, words):
    """trapline's lines on gdb's console that contain the words."""
    return [line for line in re.findall(r"^trapline:.*", text, re.M) if words in line]


def assert_passes(child):
    """Wait for the verdict of a program, or of the server that launched it."""
    child.expect(r"(?:RESULT|FAILED) [^\n]*\n")
    assert results(child.output) == ["ok"]


def run_to_end(gdb):
    assert "exited normally" in gdb("delete", "continue")
    assert_passes(gdb.program)


def detach(gdb):
    """The line is for an attached program, which may be waiting for one."""
    assert "detached" in gdb("detach")
    release(gdb.program)


def release(child):
    with suppress(BrokenPipeError):  # It has ended already, and its output says how.
        child.send("\n")
    assert_passes(child)


def continue_until_waiting(gdb):
    """Let an attached program run until its main thread sleeps, and leave gdb waiting for it."""
    gdb.send("continue\n")
    gdb.program.expect(r"WAITING \d+\n")
    eventually(lambda: ") S " in run_there("cat", f"/proc/{gdb.program_pid}/stat"))


def mappings(pid):
    """The rights of each mapping, as the kernel shows them to another process."""
    rows = re.findall(r"^(\w+)-(\w+) (\S+)", run_there("cat", f"/proc/{pid}/maps"), re.M)
    return {range(int(start, 16), int(end, 16)): rights for start, end, rights in rows}
