"""A fork, an exec or a resume that cannot be done in the usual way leaves no client waiting."""

import os
import shutil
import signal
import sys

import pytest

from tests.rig.tools import root_only

# Root gives up the rights to read and examine what belongs to others. Other users never had them.
CAPABILITIES = "-sys_ptrace,-dac_override,-dac_read_search"
UNPRIVILEGED = ["setpriv", f"--bounding-set={CAPABILITIES}"] if os.geteuid() == 0 else []


@pytest.mark.parametrize("how", ["fork", "vfork", "spawn"])
def test_a_child_whose_memory_is_denied(serve, connect, build, how):
    program = build("private.c")
    gdb = connect(serve(program, how, prefix=UNPRIVILEGED), program)
    assert "exited normally" in gdb("continue")
    gdb.server.expect("RESULT exit 7")


@pytest.mark.parametrize("condition", ["", "if $sp == 0"])
def test_a_child_that_we_cannot_reach_is_born_without_traps(serve, connect, build, condition):
    program = build("private.c")
    server = serve(program, "fork", options=["--disable", "hardware"], prefix=UNPRIVILEGED)
    gdb = connect(server, program)
    gdb("tbreak main")
    gdb("continue")
    gdb(f"break in_child {condition}")
    assert "exited normally" in gdb("continue")
    server.expect("RESULT exit 7")


@root_only
def test_the_exec_of_a_file_that_cannot_be_read(serve, raw, build, tmp_path):
    secret = shutil.copy(shutil.which("true"), tmp_path / "secret")
    secret.chmod(0o111)
    client = raw(serve(build("family.c"), "exec", "main", secret, prefix=UNPRIVILEGED))
    assert "exec:" in client("vCont;c")
    client.server.expect("cannot be examined")
    assert client("vCont;c").startswith("W00")


def test_points_that_never_settle_end_in_a_stop(serve, drive, subject):
    never = "import sys, stub.cli, stub.targets.linux.points.thread as thread\n"
    never += "thread.ThreadPoints.arm = lambda _: False; del sys.argv[0]; stub.cli.main()"
    server = serve(options=["--multi"], prefix=[sys.executable, "-c", never])
    driver = drive(server, subject)
    assert driver("vCont;c").startswith("T00")
    server.expect("still not in place")
    driver.detach()
    subject.check()


def test_a_sharer_of_memory_that_dies_after_its_process_has_gone(serve, connect, build):
    program = build("sharer.c")
    gdb = connect(serve(program, options=["--multi"]), program, mode="extended-remote")
    assert "exited normally" in gdb("continue")
    os.kill(int(gdb.server.expect(r"SHARER (\d+)\n")[1]), signal.SIGKILL)
    gdb("set remote exec-file /bin/true")
    assert "exited normally" in gdb("run")
