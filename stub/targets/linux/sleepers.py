"""Spares a stop that comes at once the cost of waking and halting many sleeping threads.

Threads that we found asleep in a system call are started last, after as long as it takes to
start them. No thread starves: all are woken at least once in a fixed multiple of that time.
"""

import time

from stub.targets.api.requests import Motion
from stub.targets.linux.thread import MANY_THREADS, LinuxThread

_STARTS_PER_WAKE = 30


class Sleepers:
    def __init__(self) -> None:
        self.held: list[LinuxThread] = []
        self.deadline = 0.0
        self._seconds_each = 0.0
        self._last_wake = 0.0

    def hold_back(self, ready: dict[LinuxThread, None]) -> None:
        """Take the sleepers out of the threads that are to be started."""
        if len(ready) <= MANY_THREADS:
            return
        self.held = [t for t in ready if t.asleep and _only_continues(t)]
        if len(self.held) < MANY_THREADS:
            self.held = []
            return
        for thread in self.held:
            del ready[thread]
        now, cost = time.monotonic(), self._seconds_each * len(self.held)
        overdue = now - self._last_wake > _STARTS_PER_WAKE * cost
        self.deadline = now if overdue or not ready else now + cost

    def note_wake(self, count: int, started: float) -> None:
        self._last_wake = time.monotonic()
        self._seconds_each = (self._last_wake - started) / count


def _only_continues(thread: LinuxThread) -> bool:
    continues = thread.request is not None and thread.request.motion is Motion.CONTINUE
    return continues and not (thread.outbox or thread.unreported)
