"""A guard that cannot be opened in the usual way is never left in a process that we let go."""

import resource

import pytest

from tests.harm.helpers import WATCH, mappings, release, without
from tests.points.helpers import functions_until_done
from tests.rig.tools import status

# Under this limit the kernel makes no private page writable.
TOO_LOW = 4096


@pytest.fixture
def guarded(attach):
    gdb = attach("plain", prefix=without("sys_resource"))
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    address = gdb.number("(long) watched")
    rights = [rights for span, rights in mappings(gdb.program_pid).items() if address in span]
    assert rights == ["r--p"]
    yield gdb
    gdb.program.process.kill()  # Otherwise the server would go on holding it.


def test_a_soft_limit_is_lifted_for_the_undo_and_put_back(guarded):
    pid = guarded.program_pid
    limits = (TOO_LOW, resource.prlimit(pid, resource.RLIMIT_DATA)[1])
    resource.prlimit(pid, resource.RLIMIT_DATA, limits)
    assert "detached" in guarded("detach")
    assert resource.prlimit(pid, resource.RLIMIT_DATA) == limits
    release(guarded.program)


def test_under_a_hard_limit_the_process_stays_attached(guarded):
    pid = guarded.program_pid
    resource.prlimit(pid, resource.RLIMIT_DATA, (TOO_LOW, TOO_LOW))
    assert "detached]" not in guarded("detach")
    assert "guard" in guarded.server.expect(r"[^\n]*stays attached[^\n]*\n")[0]
    assert status(pid, "TracerPid") != "0"
