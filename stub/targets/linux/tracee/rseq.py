"""A thread's area for restartable sequences, which the kernel writes to when it schedules it.

If that write meets a guard, the kernel kills the thread. glibc keeps the area beside the
thread-local data, so it is unregistered for as long as that page is guarded. Its users then see
that rseq is unavailable, and take the slow path that they need for older kernels.
"""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets.linux.kernel import ptrace
from stub.targets.spans import span

_UNREGISTER = 1


class Registration(NamedTuple):
    address: int
    length: int
    signature: int

    @property
    def area(self) -> range:
        return span(self.address, self.length)


class Rseq:
    """`call` is always a function that makes a system call in this thread."""

    def __init__(self, tid: int) -> None:
        self._tid = tid
        self.known: Registration | None = None
        self.suspended: Registration | None = None

    def registration(self) -> Registration:
        """Unless it is `known`, the thread must be stopped."""
        self.known = self.known or Registration(*ptrace.rseq_registration(self._tid))
        return self.known

    def may_have_moved(self) -> None:
        self.known = None

    def suspend(self, call: Callable[..., int]) -> None:
        address, length, signature = registration = self.registration()
        call("rseq", address, length, _UNREGISTER, signature)
        self.suspended, self.known = registration, None

    def restore(self, call: Callable[..., int]) -> None:
        if registration := self.suspended:
            self.suspended = None
            call("rseq", registration.address, registration.length, 0, registration.signature)

    def inherit(self, parent: "Rseq") -> None:
        self.suspended = parent.suspended
