import os
import re
import signal

import pytest

from tests.rig.tools import NEW_NAMESPACES, children, eventually, status


def thread_locals(gdb):
    return sorted(map(int, re.findall(r"= (\d+)", gdb("thread apply all print mine"))))


@pytest.mark.board
@pytest.mark.smoke
def test_attach_break_and_detach(service, serve, connect):
    child = service()
    gdb = connect(serve(child.program_pid, options=["--attach"]))
    assert thread_locals(gdb) == [1, 2, 100]
    assert "tick (id=2)" in gdb("break tick if id == 2", "continue")
    assert "detached" in gdb("detach")
    assert "RESULT read 1, interrupts 0" in child.release()


def test_a_call_in_a_blocked_thread_leaves_its_system_call_intact(service, serve, connect, build):
    child = service()
    gdb = connect(serve(child.pid, options=["--attach"]), build("service.c"))
    gdb("call tick(0)")
    assert gdb.number("ticks[0]") == 1
    gdb("detach")
    assert "RESULT read 1" in child.release()


def test_quitting_gdb_detaches(service, serve, connect, build):
    child = service()
    gdb = connect(serve(child.pid, options=["--attach"]), build("service.c"))
    gdb.send("quit\n")
    gdb.server.finish()
    assert "RESULT read 1" in child.release()


def test_a_stopped_process_stays_stopped(service, serve, connect, build):
    child = service()
    child.process.send_signal(signal.SIGSTOP)
    eventually(lambda: status(child.pid, "State") == "T")
    gdb = connect(serve(child.pid, options=["--attach"]), build("service.c"))
    assert len(gdb.threads()) == 3
    gdb("detach")
    eventually(lambda: status(child.pid, "State") == "T")
    child.process.send_signal(signal.SIGCONT)
    assert "RESULT read 1" in child.release()


def test_the_id_of_a_thread(service, serve, connect):
    child = service()
    tid = next(tid for tid in os.listdir(f"/proc/{child.pid}/task") if int(tid) != child.pid)
    assert len(connect(serve(tid, options=["--attach"])).threads()) == 3


@pytest.mark.parametrize("deleted", [False, True], ids=["present", "deleted"])
def test_other_pid_and_mount_namespaces(service, serve, connect, build, tmp_path, deleted):
    """The program and its library exist only on a file system that is mounted in there."""
    (inside := tmp_path / "inside").mkdir()
    script = f"""mount -t tmpfs none {inside} && cd {inside} && cp "$1" service && cp "$0" lib.so &&
        LD_PRELOAD={inside}/lib.so exec ./service"""
    library = build("plugin.c", "-shared", "-fPIC")
    outer = service(prefix=[*NEW_NAMESPACES, "sh", "-c", script, library])
    (pid,) = children(outer.pid)
    if deleted:
        os.unlink(f"/proc/{pid}/root{inside}/service")
    gdb = connect(serve(pid, options=["--attach"]))
    assert thread_locals(gdb) == [1, 2, 100]
    assert re.search(r"Yes +target:\S+/lib.so", gdb("info sharedlibrary"))
    assert gdb.number("entry(1)") == 7
    assert "tick (id=2)" in gdb("break tick if id == 2", "continue")
    gdb("detach")
    assert "RESULT read 1" in outer.release()
