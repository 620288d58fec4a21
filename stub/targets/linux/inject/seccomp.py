"""Whether a thread's seccomp filter might kill it for a call that we have it make.

A filter that was there before the program started has let the loader map memory, as we do. One
that the program has added itself may allow nothing. We can suspend it if we have CAP_SYS_ADMIN
and no filter of our own. If not, we do without the mechanisms that need calls.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from stub.targets import TargetError
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.tracee import Tracee

_STRICT = b"1"


def _filters(status: dict[bytes, bytes]) -> int:
    """Linux has shown the number of filters since 5.9. Before that, assume at most one."""
    if status.get(b"Seccomp", b"0") == b"0":
        return 0
    return int(status.get(b"Seccomp_filters", 1))


def _has_own_filter(tid: int) -> bool:
    status = procfs.status(tid)
    if status.get(b"Seccomp", b"0") == b"0":
        return False
    inherited = [_filters(procfs.status(os.getpid()))]
    if status[b"NStgid"].split()[-1] == b"1":
        inherited.append(1)  # A container's first process has a filter that its parent lacks.
    with suppress(TargetError):
        parent = procfs.status(int(status[b"PPid"]))
        if parent[b"Name"] != status[b"Name"]:
            inherited.append(_filters(parent))
    return status[b"Seccomp"] == _STRICT or _filters(status) > max(inherited)


class Seccomp:
    def __init__(self) -> None:
        self._verdicts: WeakKeyDictionary[Tracee, bool] = WeakKeyDictionary()

    def may_have_changed(self) -> None:
        """One thread can add a filter to all the others, so every verdict is dropped."""
        if self._verdicts:
            self._verdicts.clear()

    def allows_calls(self, tracee: Tracee) -> bool:
        with self.suspended(tracee) as safe:
            return safe

    @contextmanager
    def suspended(self, tracee: Tracee) -> Iterator[bool]:
        """Suspend the thread's own filter if it has one, and yield whether our calls are safe."""
        if tracee not in self._verdicts:
            self._verdicts[tracee] = _has_own_filter(tracee.tid)
        if not self._verdicts[tracee]:
            yield True
            return
        try:
            tracee.set_options(ptrace.SUSPEND_SECCOMP)
        except ptrace.PtraceFailed:
            yield False
            return
        try:
            yield True
        finally:
            tracee.set_options()
