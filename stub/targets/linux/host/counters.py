"""Counts of events in a process: from perf, or from /proc where perf is refused."""

import errno
import os
import re
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.activity import Count
from stub.targets.linux.kernel import perf, procfs
from stub.targets.linux.kernel.perf import HARDWARE, INHERIT, NOT_BY_FORKS, SOFTWARE, USER_MODE_ONLY
from stub.targets.linux.kernel.procfs import MAJOR_FAULTS, MINOR_FAULTS

_READING = struct.Struct("QQQ")
Reader = Callable[[], int]


# These stand in for perf's software events. Each is given a pid, and returns a Reader.
def _faults(indexes: tuple[int, ...], pid: int) -> Reader:
    def read() -> int:
        fields = procfs.stat_fields(pid, "stat")
        return sum(int(fields[index]) for index in indexes)

    return read


def cpu_time(pid: int) -> Reader:
    """The clock that clock_getcpuclockid(3) names, which is finer than the ticks in /proc."""
    return partial(time.clock_gettime_ns, ~pid << 3 | 2)


def _over_threads(count: Callable[[int], int], pid: int) -> Reader:
    """A thread that has exited stays in the sum with its last known count."""
    known: dict[int, int] = {}

    def read() -> int:
        for tid in procfs.thread_ids(pid):
            with suppress(TargetError):
                known[tid] = count(tid)
        if not known:
            raise TargetError("/proc does not have it")
        return sum(known.values())

    return read


def _switches(tid: int) -> int:
    return sum(procfs.switches(tid))


def _migrations(tid: int) -> int:
    if found := re.search(rb"\nse\.nr_migrations\s*:\s*(\d+)", procfs.read(tid, "sched")):
        return int(found[1])
    raise TargetError("the kernel does not count migrations")


class _Event(NamedTuple):
    type: int
    config: int
    substitute: Callable[[int], Reader] | None = None
    # If the event happens there, perf would count 0 for a user who may see only user mode.
    in_kernel: bool = False


_EVENTS = {
    "task-clock": _Event(SOFTWARE, 1, cpu_time),
    "cpu-clock": _Event(SOFTWARE, 0, cpu_time),
    "page-faults": _Event(SOFTWARE, 2, partial(_faults, (MINOR_FAULTS, MAJOR_FAULTS))),
    "minor-faults": _Event(SOFTWARE, 5, partial(_faults, (MINOR_FAULTS,))),
    "major-faults": _Event(SOFTWARE, 6, partial(_faults, (MAJOR_FAULTS,))),
    "context-switches": _Event(SOFTWARE, 3, partial(_over_threads, _switches), in_kernel=True),
    "cpu-migrations": _Event(SOFTWARE, 4, partial(_over_threads, _migrations), in_kernel=True),
    "alignment-faults": _Event(SOFTWARE, 7),
    "emulation-faults": _Event(SOFTWARE, 8),
    "cycles": _Event(HARDWARE, 0),
    "instructions": _Event(HARDWARE, 1),
    "cache-references": _Event(HARDWARE, 2),
    "cache-misses": _Event(HARDWARE, 3),
    "branches": _Event(HARDWARE, 4),
    "branch-misses": _Event(HARDWARE, 5),
}
_ALIASES = {
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
}
_REFUSALS = {
    errno.EACCES: "perf is refused by kernel.perf_event_paranoid",
    errno.EPERM: "perf is refused, probably by a seccomp filter",
    errno.ENOSYS: "perf_event_open is missing or filtered out",
    errno.EMFILE: "perf needs a descriptor for each thread, and ulimit -n is too low",
    **dict.fromkeys(
        (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP), "this CPU or hypervisor has no such counter"
    ),
}


class _PerfCounter:
    """One descriptor for each thread there is now. Threads that are born later inherit one."""

    def __init__(self, kind: int, config: int, tids: Sequence[int], flags: int) -> None:
        self._descriptors: list[int] = []
        try:
            for tid in tids:
                with suppress(ProcessLookupError):
                    self._descriptors.append(perf.open_counter(tid, kind, config, flags))
        except OSError:
            self.close()
            raise

    def read(self) -> int:
        """Scaled up, as perf does, if the event has had to share a hardware counter."""
        readings = (_READING.unpack(os.read(each, _READING.size)) for each in self._descriptors)
        return sum(count * enabled // ran for count, enabled, ran in readings if ran)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _open_best(event: _Event, tids: Sequence[int]) -> tuple[_PerfCounter, str]:
    """Ask for less until the kernel agrees. Before Linux 5.13, forks cannot be left out."""
    flags, source = INHERIT | NOT_BY_FORKS, "perf"
    while True:
        try:
            return _PerfCounter(event.type, event.config, tids, flags), source
        except OSError as error:
            may_narrow = not (flags & USER_MODE_ONLY or event.in_kernel)
            if error.errno == errno.EINVAL and flags & NOT_BY_FORKS:
                flags, source = flags ^ NOT_BY_FORKS, f"{source}, child processes too"
            elif error.errno == errno.EACCES and may_narrow:
                flags, source = flags | USER_MODE_ONLY, f"{source}, user mode only"
            else:
                raise


class Tally:
    def __init__(self, name: str, pid: int, tids: Sequence[int], use_perf: bool) -> None:
        self._name = name
        self._perf: _PerfCounter | None = None
        self._read: Reader | None = None
        self._zero = self._marked = self._latest = 0
        event = _EVENTS[_ALIASES.get(name, name)]
        if not use_perf:
            self._do_without_perf(event, pid, "perf is turned off by --disable")
            return
        try:
            self._perf, self._source = _open_best(event, tids)
            self._read = self._perf.read
        except OSError as error:
            reason = _REFUSALS.get(error.errno or 0, f"perf is refused: {error.strerror}")
            self._do_without_perf(event, pid, reason)

    def _do_without_perf(self, event: _Event, pid: int, reason: str) -> None:
        self._source = f"not available: {reason}"
        if event.substitute:
            with suppress(TargetError, OSError):
                read = event.substitute(pid)
                self._zero, self._read, self._source = read(), read, f"/proc ({reason})"

    def _total(self) -> int:
        with suppress(TargetError, OSError):  # the process is on its way out
            if self._read:
                return self._read() - self._zero
        return self._marked

    def mark(self) -> None:
        total = self._total()
        self._latest, self._marked = total - self._marked, total

    def count(self) -> Count:
        if self._read is None:
            return Count(self._name, None, None, self._source)
        return Count(self._name, self._total(), self._latest, self._source)

    def close(self) -> None:
        if self._perf:
            self._perf.close()


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if _ALIASES.get(name, name) not in _EVENTS:
            raise TargetError(f"Unknown event '{name}'. The events are: {', '.join(_EVENTS)}.")
