"""A fork, an exec or a resume that cannot be done in the usual way leaves no client waiting."""

import os
import shutil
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
