import re

import pytest

from tests.rig.tools import eventually, status

NON_STOP = ["set non-stop on"]


@pytest.mark.board
def test_each_thread_stops_on_its_own(debug, build):
    gdb = debug(build("crew.c"), setup=NON_STOP)
    gdb("break work if round == 50", "continue -a &")
    gdb.wait_for("hit Breakpoint 2, work", times=4)
    assert ["(running)" in row for row in gdb.threads()] == [True, False, False, False, False]
    assert gdb.number("total") == 4 * sum(range(50))
    gdb("continue -a &")
    gdb.wait_for("exited normally")
    gdb.server.expect("RESULT 19800 100\n")


@pytest.mark.board
@pytest.mark.parametrize("setup", [NON_STOP, ["maint set target-non-stop on"]], ids=["on", "below"])
def test_no_hit_is_lost(debug, build, setup):
    gdb = debug(build("crew.c"), setup=setup)
    gdb("break work if round % 4 == 0", "ignore 2 1000", "continue")
    gdb.wait_for("exited normally")
    assert "already hit 100 times" in gdb("info breakpoints")
    gdb.server.expect("RESULT 19800 100\n")


@pytest.mark.board
def test_a_fork_and_an_exec(debug, build):
    gdb = debug(build("family.c"), "vfork", "thread", build("counter.c"), setup=NON_STOP)
    gdb("set follow-fork-mode child", "break add", "continue &")
    gdb.wait_for("add (amount=1)")
    gdb("delete", "inferior 2", "continue &")
    gdb.server.expect("RESULT exit 0\n")


@pytest.fixture
def running(service, serve, connect, build):
    child = service()
    gdb = connect(serve(child.pid, options=["--attach"]), build("service.c"), NON_STOP)
    gdb("continue -a &")
    return gdb, child


def test_one_thread_is_stopped_while_the_others_run(running):
    gdb, child = running
    gdb("thread 2", "interrupt")
    eventually(lambda: ["(running)" in row for row in gdb.threads()] == [True, False, True])
    mine = gdb.number("mine")
    held, moving = gdb.number(f"ticks[{mine}]"), gdb.number(f"ticks[{3 - mine}]")
    eventually(lambda: gdb.number(f"ticks[{3 - mine}]") > moving + 3)
    assert gdb.number(f"ticks[{mine}]") == held
    gdb("detach")
    assert "RESULT read 1, interrupts 0" in child.release()


@pytest.mark.parametrize(
    ("command", "stop"), [("break tick", "tick (id="), ("watch ticks[1]", "New value")]
)
def test_a_point_set_while_other_threads_run(running, command, stop):
    gdb, child = running
    gdb("interrupt")  # gdb wants a frame to look names up in
    eventually(lambda: "(running)" not in gdb.threads()[0])
    gdb(command)
    gdb.wait_for(stop)
    gdb("detach")
    assert "RESULT read 1, interrupts 0" in child.release()


def test_interrupting_all(running):
    gdb, _ = running
    gdb("interrupt -a")
    eventually(lambda: "(running)" not in gdb("info threads"))
    assert len(gdb.threads()) == 3


def test_after_connecting_each_thread_does_what_gdb_shows(service, serve, connect, build):
    child = service()
    gdb = connect(serve(child.pid, options=["--attach"]), build("service.c"), NON_STOP)
    for row in gdb.threads():
        tid = re.search(r"Thread \d+\.(\d+)", row)[1]
        assert (status(tid, "State") != "t") == ("(running)" in row), row


def test_the_process_is_killed_by_someone_else(running):
    gdb, child = running
    gdb("break tick if id == 1")
    gdb.wait_for("tick (id=1)")
    child.process.kill()
    gdb.wait_for("terminated with signal SIGKILL")
