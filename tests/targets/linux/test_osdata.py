import ctypes
import getpass
import os
import socket
import subprocess
import threading

import pytest

from stub.targets import TargetError
from stub.targets.linux.host import osdata
from stub.targets.linux.host.osdata import os_table

IPC_CREAT = 0o1000
IPC_RMID = 0
libc = ctypes.CDLL(None)


def rows(name, column, value):
    table = os_table(name)
    found = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    return [row for row in found if row[column] == str(value)]


@pytest.fixture
def child(tmp_path):
    """The leader of its own group, with a name that is not UTF-8."""
    program = bytes(tmp_path) + b"/a) \xff"
    os.symlink("/bin/cat", program)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([b"kitten", b"-"], executable=program, process_group=0, **pipes) as cat:
        os.write(cat.stdin.fileno(), b"x")
        cat.stdout.read(1)
        yield cat


def test_every_listing_can_be_built():
    types = os_table("")
    assert types.columns == ("Type", "Description", "Title")
    assert len(types.rows) == 10
    for name, _, _ in types.rows:
        table = os_table(name)
        assert table.columns and all(len(row) == len(table.columns) for row in table.rows)


def test_an_unknown_listing():
    with pytest.raises(TargetError, match="unknown listing 'nope': use cpus"):
        os_table("nope")


def test_a_process(child):
    (process,) = rows("processes", "pid", child.pid)
    assert (process["user"], process["command"]) == (getpass.getuser(), "kitten - ")
    assert process["cores"].isdigit()
    (member,) = rows("procgroups", "pgid", child.pid)
    assert (member["leader command"], member["pid"]) == ("a) \ufffd", str(child.pid))
    files = {row["file descriptor"]: row["name"] for row in rows("files", "pid", child.pid)}
    assert files["2"] == "/dev/null"


def test_a_zombie_is_shown_by_name(child):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert rows("processes", "pid", child.pid)[0]["command"] == "[a) \ufffd]"


@pytest.mark.parametrize("name", ["processes", "procgroups", "threads", "files"])
def test_a_process_that_vanishes_is_left_out(name, child, monkeypatch):
    child.kill()
    child.wait()
    monkeypatch.setattr(osdata.procfs, "numbered_entries", lambda directory: [child.pid])
    assert os_table(name).rows == []


def test_threads():
    finish = threading.Event()
    thread = threading.Thread(target=finish.wait)
    thread.start()
    listed = rows("threads", "tid", thread.native_id)
    finish.set()
    thread.join()
    assert [row["pid"] for row in listed] == [str(os.getpid())]


def test_cpus():
    assert len(os_table("cpus").rows) == os.cpu_count()
    assert len(rows("cpus", "processor", 0)) == 1


def test_modules(monkeypatch):
    line = b"fat 86016 1 vfat, Live 0xffffffffc0a01000 (OE)\n"
    monkeypatch.setattr(osdata, "_read", {"modules": line}.get)
    assert os_table("modules").rows == [("fat", "86016", "1", "vfat,", "Live", "ffffffffc0a01000")]


@pytest.mark.parametrize(
    ("address", "family", "nobody"), [("127.0.0.1", "INET", "0.0.0.0"), ("::1", "INET6", "::")]
)
def test_sockets(address, family, nobody):
    with socket.create_server((address, 0), family=getattr(socket, f"AF_{family}")) as server:
        port = str(server.getsockname()[1])
        row = (address, port, nobody, "0", "LISTEN", getpass.getuser(), family, "STREAM")
        assert row in os_table("sockets").rows


@pytest.mark.parametrize(
    ("name", "prefix", "size", "id_column", "expected"),
    [
        ("shm", "shm", [8192], "shmid", {"size": "8192", "last shmat() time": ""}),
        ("semaphores", "sem", [3], "semid", {"num semaphores": "3"}),
        ("msg", "msg", [], "msqid", {"num messages": "0", "last msgsnd() command": "0"}),
    ],
)
def test_system_v_objects(name, prefix, size, id_column, expected):
    identifier = libc[f"{prefix}get"](0, *size, IPC_CREAT | 0o640)
    try:
        (row,) = rows(name, id_column, identifier)
    finally:
        libc[f"{prefix}ctl"](identifier, IPC_RMID, IPC_RMID)
    assert row.items() >= {"permissions": "640", "user": getpass.getuser(), **expected}.items()
    assert ":" in row[f"last {prefix}ctl() time"]
