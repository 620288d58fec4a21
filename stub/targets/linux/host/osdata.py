"""The listings of `info os`, with gdbserver's column names and cell formats."""

import grp
import os
import pwd
import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.abilities import Table
from stub.targets.linux.kernel import procfs

_Rows = Iterable[Iterable[object]]


def os_table(name: str) -> Table:
    """A listing by name. The empty name lists the listings."""
    if not name:
        rows = ((key, kind.description, kind.title) for key, kind in _LISTINGS.items())
        return _table(("Type", "Description", "Title"), rows)
    if name not in _LISTINGS:
        raise TargetError(f"unknown listing '{name}': use {', '.join(_LISTINGS)}")
    return _LISTINGS[name].build()


def _table(columns: Iterable[str], rows: _Rows) -> Table:
    return Table(tuple(columns), [tuple(map(_cell, row)) for row in rows])


def _cell(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read(name: str) -> bytes:
    """A file under /proc. Empty if its process has gone, or the kernel lacks the feature."""
    try:
        return Path("/proc", name).read_bytes()
    except OSError:
        return b""


def _lines(name: str) -> list[list[str]]:
    return [_cell(line).split() for line in _read(name).splitlines()]


def _user(uid: int | str) -> bytes:
    try:
        return os.fsencode(pwd.getpwuid(int(uid)).pw_name)
    except KeyError:
        return b""


def _group(gid: str) -> bytes:
    try:
        return os.fsencode(grp.getgrgid(int(gid)).gr_name)
    except KeyError:
        return b""


def _command(pid: int | str) -> bytes:
    name, core = procfs.name_and_core(int(pid))
    return str(pid).encode() if core is None else name


def _command_line(pid: int) -> bytes:
    return _read(f"{pid}/cmdline").replace(b"\0", b" ") or b"[%s]" % _command(pid)


def _for_each_process(rows_of: Callable[[int], _Rows]) -> Iterator[Iterable[object]]:
    for pid in procfs.process_ids():
        with suppress(OSError):  # it has gone
            yield from rows_of(pid)


def _thread_details(pid: int) -> Iterator[tuple[int, bytes, int]]:
    for tid in procfs.thread_ids(pid):
        name, core = procfs.name_and_core(tid)
        if core is not None:
            yield tid, name, core


def _processes() -> Table:
    def rows_of(pid: int) -> _Rows:
        cores = sorted({core for _, _, core in _thread_details(pid)})
        user = _user(os.stat(f"/proc/{pid}").st_uid)
        yield pid, user, _command_line(pid), ",".join(map(str, cores))

    return _table(("pid", "user", "command", "cores"), _for_each_process(rows_of))


def _process_groups() -> Table:
    members = []
    for pid in procfs.process_ids():
        with suppress(OSError):  # it has gone
            group = os.getpgid(pid)
            members.append((group, pid != group, pid))
    # Group 0 is that of kernel threads, or one outside this PID namespace.
    rows = ((g, _command(g), pid, _command_line(pid)) for g, _, pid in sorted(members) if g)
    return _table(("pgid", "leader command", "pid", "command line"), rows)


def _threads() -> Table:
    def rows_of(pid: int) -> _Rows:
        command = _command(pid)
        return ((pid, command, tid, core) for tid, _, core in _thread_details(pid))

    return _table(("pid", "command", "tid", "core"), _for_each_process(rows_of))


def _files() -> Table:
    def rows_of(pid: int) -> _Rows:
        command = _command(pid)
        for descriptor in procfs.numbered_entries(f"/proc/{pid}/fd"):
            if target := procfs.link(pid, f"fd/{descriptor}"):
                yield pid, command, descriptor, target

    return _table(("pid", "command", "file descriptor", "name"), _for_each_process(rows_of))


def _cpus() -> Table:
    cpus = []
    for block in _cell(_read("cpuinfo")).split("\n\n"):
        fields = (line.partition(":") for line in block.splitlines())
        cpus.append({key.strip(): value.strip() for key, _, value in fields})
    columns = dict.fromkeys(key for cpu in cpus for key in cpu)
    return _table(columns, ([cpu.get(key, "") for key in columns] for cpu in cpus if cpu))


def _modules() -> Table:
    rows = ((*fields[:5], f"{int(fields[5], 16):x}") for fields in _lines("modules"))
    return _table(("name", "size", "num uses", "dependencies", "status", "address"), rows)


# By the kernel's number, from 1.
_SOCKET_STATES = (
    *("ESTABLISHED", "SYN_SENT", "SYN_RECV", "FIN_WAIT1", "FIN_WAIT2", "TIME_WAIT"),
    *("CLOSE", "CLOSE_WAIT", "LAST_ACK", "LISTEN", "CLOSING", "NEW_SYN_RECV"),
)
_SOCKET_FILES = {
    "tcp": ("INET", "STREAM"),
    "udp": ("INET", "DGRAM"),
    "tcp6": ("INET6", "STREAM"),
    "udp6": ("INET6", "DGRAM"),
}


def _endpoint(text: str) -> tuple[str, int]:
    """The kernel prints an address as 32-bit words in the host's byte order."""
    digits, port = text.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    return socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words)), int(port, 16)


def _sockets() -> Table:
    states = dict(enumerate(_SOCKET_STATES, 1))
    rows = []
    for name, kind in _SOCKET_FILES.items():
        for _, local, remote, number, _, _, _, uid, *_ in _lines(f"net/{name}")[1:]:
            state = states.get(int(number, 16), number)
            rows.append((*_endpoint(local), *_endpoint(remote), state, _user(uid), *kind))
    ends = ("local address", "local port", "remote address", "remote port")
    return _table((*ends, "state", "user", "family", "protocol"), rows)


def _time(seconds: str) -> str:
    return time.ctime(int(seconds)) if int(seconds) else ""


# The name of each column, with the heading in /proc/sysvipc that it comes from and its format.
_IpcColumns = dict[str, tuple[str, Callable[[str], object]]]

_OWNERS: _IpcColumns = {
    "user": ("uid", _user),
    "group": ("gid", _group),
    "creator user": ("cuid", _user),
    "creator group": ("cgid", _group),
}
_MESSAGE_QUEUES: _IpcColumns = {
    "key": ("key", str),
    "msqid": ("msqid", str),
    "permissions": ("perms", str),
    "num used bytes": ("cbytes", str),
    "num messages": ("qnum", str),
    "last msgsnd() command": ("lspid", _command),
    "last msgrcv() command": ("lrpid", _command),
    **_OWNERS,
    "last msgsnd() time": ("stime", _time),
    "last msgrcv() time": ("rtime", _time),
    "last msgctl() time": ("ctime", _time),
}
_SEMAPHORES: _IpcColumns = {
    "key": ("key", str),
    "semid": ("semid", str),
    "permissions": ("perms", str),
    "num semaphores": ("nsems", str),
    **_OWNERS,
    "last semop() time": ("otime", _time),
    "last semctl() time": ("ctime", _time),
}
_SHARED_MEMORY: _IpcColumns = {
    "key": ("key", str),
    "shmid": ("shmid", str),
    "permissions": ("perms", str),
    "size": ("size", str),
    "creator command": ("cpid", _command),
    "last op. command": ("lpid", _command),
    "num attached": ("nattch", str),
    **_OWNERS,
    "last shmat() time": ("atime", _time),
    "last shmdt() time": ("dtime", _time),
    "last shmctl() time": ("ctime", _time),
}


def _ipc(name: str, columns: _IpcColumns) -> Table:
    headings, *lines = _lines(f"sysvipc/{name}") or [[]]
    rows = ([show(line[headings.index(key)]) for key, show in columns.values()] for line in lines)
    return _table(columns, rows)


class _Listing(NamedTuple):
    title: str
    subject: str
    build: Callable[[], Table]

    @property
    def description(self) -> str:
        return f"Listing of all {self.subject}"


_LISTINGS = {
    "cpus": _Listing("CPUs", "cpus/cores on the system", _cpus),
    "files": _Listing("File descriptors", "file descriptors", _files),
    "modules": _Listing("Kernel modules", "loaded kernel modules", _modules),
    "msg": _Listing("Message queues", "message queues", partial(_ipc, "msg", _MESSAGE_QUEUES)),
    "processes": _Listing("Processes", "processes", _processes),
    "procgroups": _Listing("Process groups", "process groups", _process_groups),
    "semaphores": _Listing("Semaphores", "semaphores", partial(_ipc, "sem", _SEMAPHORES)),
    "shm": _Listing(
        "Shared-memory regions", "shared-memory regions", partial(_ipc, "shm", _SHARED_MEMORY)
    ),
    "sockets": _Listing("Sockets", "internet-domain sockets", _sockets),
    "threads": _Listing("Threads", "threads", _threads),
}
