"""What /proc says about a thread. `/proc/TID` works for any thread, not only a leader."""

import os
import re
from contextlib import suppress
from io import FileIO
from itertools import repeat

from stub.targets import TargetError
from stub.targets.formats.maps import Region, parse_maps
from stub.targets.spans import PAGE

# Places in `stat_fields`.
MINOR_FAULTS, MAJOR_FAULTS, USER_TICKS, SYSTEM_TICKS, START_TIME = 7, 9, 11, 12, 19
_FLAGS, _PF_IO_WORKER, _PF_USER_WORKER = 6, 0x10, 0x4000
_PAGE_PRESENT_OR_SWAPPED, _PAGE_OF_FILE = 3 << 62, 1 << 61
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


def descriptor_path(tid: int, descriptor: int) -> bytes | None:
    """Return what a call's argument names, or None if the kernel will not tell us."""
    try:
        return os.readlink(b"/proc/%d/fd/%d" % (tid, descriptor % (1 << 32)))
    except PermissionError:
        return None
    except OSError:
        return b""


def descriptor_flags(tid: int, descriptor: int) -> int:
    """Raise TargetError if the kernel will not tell us."""
    return int(read(tid, f"fdinfo/{descriptor % (1 << 32)}").split()[3], 8)


def status(tid: int) -> dict[bytes, bytes]:
    rows = (line.partition(b":") for line in read(tid, "status").split(b"\n"))
    return {name: value.strip() for name, _, value in rows}


def own_tid(tid: int) -> int:
    """Return the id as the thread knows it, which differs in a PID namespace."""
    return int(status(tid).get(b"NSpid", b"%d" % tid).split()[-1])


def data_limit(tid: int) -> int | None:
    """Return the soft RLIMIT_DATA, which `prlimit` would not show for another user's process."""
    found = re.search(rb"Max data size +(\d+)", read(tid, "limits"))
    return int(found[1]) if found else None


def limits_mappings(tid: int) -> bool:
    return bool(re.search(rb"Max (data size|address space) +\d", read(tid, "limits")))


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


def is_kernel_worker(tid: int) -> bool:
    """Whether a thread, such as one of io_uring's, never leaves the kernel."""
    name, fields = _stat(tid)
    flags = int(fields.split(b" ", _FLAGS + 1)[_FLAGS]) if fields else 0
    # Before Linux 5.12 the second flag meant something else.
    return bool(flags & _PF_USER_WORKER or (flags & _PF_IO_WORKER and name.startswith(b"iou-")))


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


def mapping_flags(tid: int, address: int) -> list[bytes]:
    """Return the `VmFlags` of the mapping at an address. This takes long in a large process."""
    entries = re.finditer(rb"(?ms)^(\w+)-(\w+) .*?^VmFlags:([^\n]*)", read(tid, "smaps"))
    return next((e[3].split() for e in entries if int(e[1], 16) <= address < int(e[2], 16)), [])


def follows_file(tid: int, address: int) -> bool:
    """Whether a page of a private mapping is known to have no copy of its own yet."""
    with suppress(OSError), FileIO(f"/proc/{tid}/pagemap") as file:
        entry = int.from_bytes(os.pread(file.fileno(), 8, address // PAGE * 8), "little")
        return bool(entry & _PAGE_OF_FILE) or not entry & _PAGE_PRESENT_OR_SWAPPED
    return False


class Maps:
    """/proc/PID/maps. It is kept open, because the kernel checks our rights only at the opening."""

    def __init__(self, tid: int) -> None:
        self._file: FileIO | None = None
        with suppress(OSError):
            self._file = FileIO(f"/proc/{tid}/maps")

    def read(self, live_tid: int) -> list[Region]:
        if self._file:
            with suppress(OSError):  # The thread by which it was opened has gone.
                self._file.seek(0)
                return parse_maps(self._file.readall())
        return regions(live_tid)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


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
