"""What /proc says about a thread. `/proc/TID` works for any thread, not only a leader."""

import os
from io import FileIO
from itertools import repeat

from stub.targets import TargetError
from stub.targets.formats.maps import Region, parse_maps

# Places in `stat_fields`.
MINOR_FAULTS, MAJOR_FAULTS, USER_TICKS, SYSTEM_TICKS, START_TIME = 7, 9, 11, 12, 19
_LARGEST_OFFSET = (1 << 63) - 1


def read(tid: int, name: str) -> bytes:
    try:
        with FileIO(f"/proc/{tid}/{name}") as file:
            return file.readall()
    except OSError as error:
        raise TargetError(f"cannot read /proc/{tid}/{name}: {error.strerror}") from None


def link(tid: int, name: str) -> bytes:
    """The target of a link, or nothing if there is none."""
    try:
        return os.readlink(f"/proc/{tid}/{name}".encode())
    except OSError:
        return b""


def status(tid: int) -> dict[bytes, bytes]:
    rows = (line.partition(b":") for line in read(tid, "status").split(b"\n"))
    return {name: value.strip() for name, _, value in rows}


def signal_sets(tid: int) -> tuple[int, int]:
    """Return the signals up to 31 that are ignored, and those that are caught."""
    fields = stat_fields(tid, f"task/{tid}/stat")
    return int(fields[30]), int(fields[31])


def switches(tid: int) -> tuple[int, int]:
    """How often the thread has given up its CPU, and how often it has been preempted."""
    fields = status(tid)
    return int(fields[b"voluntary_ctxt_switches"]), int(fields[b"nonvoluntary_ctxt_switches"])


def stat_fields(tid: int, name: str) -> list[bytes]:
    """What follows the name in the `stat` file of a process or of a thread."""
    return read(tid, name).rpartition(b") ")[2].split()


def _stat(tid: int) -> tuple[bytes, bytes]:
    """Return the thread's name and the fields that follow it. Both are empty if it has gone."""
    try:  # A listing of threads does this for each, so it makes no more calls than it must.
        descriptor = os.open(f"/proc/{tid}/task/{tid}/stat", os.O_RDONLY)
        try:
            head, _, tail = os.read(descriptor, 4096).rpartition(b") ")  # A name may hold brackets.
        finally:
            os.close(descriptor)
    except OSError:
        return b"", b""
    return head.partition(b"(")[2], tail


def is_dead(tid: int) -> bool:
    return _stat(tid)[1][:1] in (b"Z", b"X", b"")


def is_asleep(tid: int) -> bool:
    return _stat(tid)[1].startswith(b"S")


def numbered_entries(directory: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(directory) if name.isdigit()]
    except OSError:
        return []


def process_ids() -> list[int]:
    return numbered_entries("/proc")


def thread_ids(pid: int) -> list[int]:
    return numbered_entries(f"/proc/{pid}/task")


def name_and_core(tid: int) -> tuple[bytes, int | None]:
    name, fields = _stat(tid)
    return name, int(fields.split(b" ", 37)[36]) if fields else None


def blocked_call(tid: int) -> tuple[int, ...] | None:
    """The PC, the number and the six arguments of the call that a thread is in, unless it runs."""
    try:
        words = read(tid, "syscall").split()
    except TargetError:
        return None
    if len(words) < 9:
        return None
    number, *arguments, _, pc = map(int, words, repeat(0))
    return pc, number, *arguments


def regions(tid: int) -> list[Region]:
    return parse_maps(read(tid, "maps"))


class Memory:
    """/proc/PID/mem, which ignores page rights and works while threads run.

    If the kernel denies it, `denial` says why, and no address can be read or written.
    """

    def __init__(self, tid: int) -> None:
        self._descriptor, self.denial = -1, ""
        try:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR)
        except OSError as error:
            self.denial = f"cannot open /proc/{tid}/mem: {error.strerror}"

    def read(self, address: int, length: int) -> bytes:
        """Read up to the first unreadable byte, which may be the first."""
        if not 0 <= address <= _LARGEST_OFFSET - length:
            return b""
        try:
            return os.pread(self._descriptor, length, address)
        except OSError:
            return b""

    def write(self, address: int, data: bytes) -> None:
        try:
            written = os.pwrite(self._descriptor, data, address)
        except (OSError, OverflowError):
            written = 0
        if written < len(data):
            raise TargetError(f"cannot write memory at {address + written:#x}")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
