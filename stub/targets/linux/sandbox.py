"""Whether a thread's seccomp filter might kill it for a call that we have it make.

A filter that was there before the program started has let the loader map memory, as we do. One
that the program has added itself may allow nothing. We can suspend it if we have CAP_SYS_ADMIN
and no filter of our own. If not, we do without the mechanisms that need calls.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stub.targets import TargetError
from stub.targets.linux import procfs, ptrace
from stub.targets.linux.thread import LinuxThread

_STRICT = b"1"


def _filters(status: dict[bytes, bytes]) -> int:
    return int(status.get(b"Seccomp_filters") or status.get(b"Seccomp", b"0") != b"0")


def _has_own_filter(tid: int) -> bool:
    status = procfs.status(tid)
    if status.get(b"Seccomp", b"0") == b"0":
        return False
    # A container's first process has the runtime's filter, which its parent has not.
    inherited = [_filters(procfs.status(os.getpid())), status[b"NStgid"].split()[-1] == b"1"]
    with suppress(TargetError):
        parent = procfs.status(int(status[b"PPid"]))
        same_program = parent[b"Name"] == status[b"Name"]
        inherited.append(0 if same_program else _filters(parent))
    return status[b"Seccomp"] == _STRICT or _filters(status) > max(inherited)


class Sandboxes:
    def __init__(self) -> None:
        self._filtered: dict[LinuxThread, bool] = {}
        self.may_have_changed = self._filtered.clear

    def _is_filtered(self, thread: LinuxThread) -> bool:
        if thread not in self._filtered:
            self._filtered[thread] = _has_own_filter(thread.tid)
        return self._filtered[thread]

    def allows_calls(self, thread: LinuxThread) -> bool:
        with self.suspended(thread) as safe:
            return safe

    @contextmanager
    def suspended(self, thread: LinuxThread) -> Iterator[bool]:
        """Give whether calls are safe within."""
        if not self._is_filtered(thread):
            yield True
            return
        try:
            thread.process.set_trace_options(thread.tid, ptrace.SUSPEND_SECCOMP)
        except ptrace.PtraceFailed:
            yield False
            return
        try:
            yield True
        finally:
            thread.process.set_trace_options(thread.tid)

    def forget(self, thread: LinuxThread) -> None:
        self._filtered.pop(thread, None)
