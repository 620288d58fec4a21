"""Spares a stop that comes at once the cost of waking and halting many sleeping threads.

Threads that we found asleep in a system call are held back at a resume, for as long as it takes to
resume them. If another thread stops first, they were never woken. None starves, on a slow machine
or a fast one, because they are woken both every so often and every so many resumes.
"""

import time

from stub.targets.linux.control.thread import LinuxThread

_WORTH_HOLDING = 32
# Waking the sleepers takes about one part in so many of the time, unless resumes come too quickly.
_TIME_BETWEEN_WAKES, _RESUMES_BETWEEN_WAKES = 30, 300


class Sleepers:
    def __init__(self) -> None:
        self.held: list[LinuxThread] = []
        # If no stop has come by this time, the sleepers are woken. It is 0 if they are overdue.
        self.deadline = 0.0
        self._seconds_each = self._last_wake = 0.0
        self._resumes = 0

    def hold_back(self, threads: list[LinuxThread]) -> list[LinuxThread]:
        """Hold the sleepers among threads that are to continue, and return the others."""
        others = [
            t for t in threads if not t.restarts.was_asleep or t.unreported or t.tracee.signals.owed
        ]
        if len(threads) - len(others) < _WORTH_HOLDING:
            return threads
        awake = set(others)
        self.held += [thread for thread in threads if thread not in awake]
        return others

    def note_resume(self, others_run: bool) -> None:
        self._resumes += 1
        now, cost = time.monotonic(), self._seconds_each * len(self.held)
        is_late = now - self._last_wake > _TIME_BETWEEN_WAKES * cost
        overdue = is_late or self._resumes >= _RESUMES_BETWEEN_WAKES or not others_run
        self.deadline = 0.0 if overdue else now + cost

    def release(self) -> list[LinuxThread]:
        held, self.held = self.held, []
        return held

    def note_wake(self, count: int, started: float) -> None:
        self._last_wake, self._resumes = time.monotonic(), 0
        self._seconds_each = (self._last_wake - started) / count
