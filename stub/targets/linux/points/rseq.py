"""Restartable sequences, which the kernel writes to whenever a thread is scheduled.

If that write meets a guard, the kernel kills the thread. glibc keeps the area beside the
thread-local data, so it is unregistered for as long as that page is guarded. Its users then
see that rseq is unavailable, and take the slow path that they need for older kernels.
"""

from collections.abc import Sequence
from contextlib import suppress
from mmap import PROT_WRITE

from stub.targets.linux import ptrace
from stub.targets.linux.injection import CallFailed, injecting
from stub.targets.linux.points.layout import Guard
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import overlapping, span

_UNREGISTER = 1
Registration = tuple[int, int, int]


class Rseq:
    def __init__(self) -> None:
        self._active: dict[LinuxThread, Registration] = {}
        self.suspended: dict[LinuxThread, Registration] = {}

    def may_be_in(self, thread: LinuxThread, guards: Sequence[Guard]) -> bool:
        """Whether the thread's area is, or for all we know may be, under one of the guards."""
        if thread in self.suspended:
            return False
        if thread not in self._active:
            if thread.running:
                return True
            self._active[thread] = _registration(thread)
        return _is_under(self._active[thread], guards)

    def suspend(self, thread: LinuxThread) -> None:
        address, length, signature = self._active[thread]
        with injecting(thread) as injector:
            injector.call("rseq", address, length, _UNREGISTER, signature)
        self.suspended[thread] = self._active.pop(thread)

    def restore(self, thread: LinuxThread, guards: Sequence[Guard] = ()) -> None:
        """Register a suspended area again, unless it is under one of the guards."""
        registration = self.suspended.get(thread)
        if registration and not _is_under(registration, guards):
            del self.suspended[thread]
            address, length, signature = registration
            with suppress(CallFailed), injecting(thread) as injector:
                injector.call("rseq", address, length, 0, signature)

    def may_have_moved(self, thread: LinuxThread | None = None) -> None:
        if thread:
            self._active.pop(thread, None)
        else:
            self._active.clear()

    def forget(self, thread: LinuxThread) -> None:
        self._active.pop(thread, None)
        self.suspended.pop(thread, None)


def _registration(thread: LinuxThread) -> Registration:
    try:
        return ptrace.rseq_registration(thread.tid)
    except ptrace.PtraceFailed:  # before Linux 5.13
        return 0, 0, 0


def _is_under(registration: Registration, guards: Sequence[Guard]) -> bool:
    area = span(*registration[:2])
    return any(guard.denied & PROT_WRITE for guard in overlapping(guards, area))
