"""A process is killed while it is stopped, so gdb still takes it to be there."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.rig.protocol import GDB_18, hexed
from tests.rig.tools import eventually


def kill(pid):
    """Return once the server has reaped the process."""
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{pid}").exists())


@pytest.mark.parametrize("setup", [[], ["set remote multiprocess-feature-packet off"]], ids=len)
@pytest.mark.parametrize(("command", "answer"), [("detach", "detached]"), ("kill", "killed]")])
def test_it_can_be_left_and_the_server_ends(debug, build, setup, command, answer):
    gdb = debug(build("crew.c"), until="assembled", setup=setup)
    gdb("set breakpoint always-inserted on", "break work")
    kill(gdb.server.program_pid)
    assert answer in gdb(command)
    gdb.server.finish()
    assert gdb.server.status == 0


def test_its_points_do_not_keep_gdb_from_hearing_of_its_end(debug, build):
    gdb = debug(build("counter.c"))
    gdb("break add", "watch total")
    kill(gdb.server.program_pid)
    assert "terminated with signal SIGKILL" in gdb("continue")


@pytest.fixture
def pair(serve, connect, build):
    """gdb with two stopped copies of a program. The second has been killed, and is selected."""
    program = build("counter.c")
    setup = [f"set remote exec-file {program}", "set breakpoint always-inserted on"]
    gdb = connect(serve(options=["--multi"]), program, setup, "extended-remote")
    gdb("break add", "run", f"add-inferior -exec {program}", "inferior 2", *setup, "run")
    gdb("inferior 1", "print total")
    kill(int(gdb.server.expect(r"pid = \d+.*pid = (\d+)\n")[1]))
    gdb("inferior 2")
    return gdb


@pytest.mark.parametrize("leave", ["detach", "kill"])
def test_what_is_meant_for_it_does_not_reach_another_process(pair, leave):
    assert "Cannot access memory" in pair("set var *(int *) &total = 1000")
    assert "has ended" not in pair("monitor points")
    assert "Can't" not in pair(leave)
    assert "amount=2" in pair("inferior 1", "continue")
    assert "exited normally" in pair("delete", "continue")
    pair.server.expect("RESULT 55\n")


@pytest.mark.parametrize("offer", [GDB_18, "swbreak+"], ids=["multiprocess", "plain"])
def test_its_end_is_not_put_down_to_the_next_run(serve, raw, build, offer):
    client = raw(serve(build("counter.c")), offer)
    assert client("!") == "OK"
    kill(client.server.program_pid)
    client.send("R00")
    assert client("?").startswith("T05")
    assert client("vCont;c").startswith("W00")


@pytest.mark.parametrize("leave", ["D", "vKill"])
def test_leaving_it_may_cross_with_the_notification_of_its_end(serve, raw, build, leave):
    client = raw(serve(options=["--multi"]))
    assert client("!") == client("QNonStop:1") == "OK"
    pid = re.search(r"thread:p(\w+)", client(f"vRun;{hexed(build('counter.c'))}"))[1]
    assert client("vCont;c") == "OK"
    assert client.notification().startswith("Stop:W00")
    assert client(f"{leave};{pid}") == "OK"
