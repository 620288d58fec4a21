"""What stands in for perf's software events. Each is given a pid, and returns a Reader."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from stub.targets import TargetError
from stub.targets.linux import procfs

Reader = Callable[[], int]


def _stat_sum(indexes: tuple[int, ...], pid: int) -> Reader:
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


def _migrations(tid: int) -> int:
    if found := re.search(rb"\nse\.nr_migrations\s*:\s*(\d+)", procfs.read(tid, "sched")):
        return int(found[1])
    raise TargetError("the kernel does not count migrations")


page_faults = partial(_stat_sum, (procfs.MINOR_FAULTS, procfs.MAJOR_FAULTS))
minor_faults = partial(_stat_sum, (procfs.MINOR_FAULTS,))
major_faults = partial(_stat_sum, (procfs.MAJOR_FAULTS,))
context_switches = partial(_over_threads, lambda tid: sum(procfs.switches(tid)))
migrations = partial(_over_threads, _migrations)
