"""Repairs what our faults and traps do to the program's signal handling.

When a thread that blocks or ignores such a signal raises it, the kernel unblocks it and
resets the process's handler, and only then tells us. So both must be known beforehand.
"""

from contextlib import suppress
from signal import SIGBUS, SIGILL, SIGSEGV, SIGTRAP

from stub.targets.linux import procfs, ptrace
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.points.footprint import SPAWNS
from stub.targets.linux.siginfo import bit
from stub.targets.linux.thread import Call, LinuxThread, Place

OURS = (SIGSEGV, SIGTRAP, SIGILL, SIGBUS)
_ACTION_SIZE = 32


def is_about_our_signal(call: Call) -> bool:
    return call.name in ("rt_sigaction", "sigaction", "signal") and call.arguments[0] in OURS


def uses_action(thread: LinuxThread) -> bool:
    """Whether a stopped thread is about to run, read, set or copy our signals' actions."""
    if thread.place is Place.ENTRY:
        copies = thread.call.name in SPAWNS and thread.process.signal_actions.any_set
        return copies or is_about_our_signal(thread.call)
    return thread.place is Place.SIGNAL and any(each.number in OURS for each in thread.outbox[:1])


class SignalActions:
    """One process's actions for the signals that our mechanisms raise."""

    def __init__(self) -> None:
        self._saved: dict[int, bytes] = {}
        self._ignored = 0
        self.stale = True

    @property
    def any_set(self) -> bool:
        return bool(self._saved)

    def learn(self, thread: LinuxThread) -> None:
        if not self.stale or not can_inject_freely(thread):
            return
        fields = procfs.status(thread.tid)
        self._ignored = int(fields[b"SigIgn"], 16)
        changed = self._ignored | int(fields[b"SigCgt"], 16)
        self._saved = {}
        with suppress(CallFailed):
            self._saved = {n: self._exchange(thread, n, None) for n in OURS if changed & bit(n)}
        self.stale = False

    def repair(self, thread: LinuxThread, number: int) -> None:
        """Call when a signal that the thread has stopped for turns out to be our doing."""
        if thread.known_mask & bit(number):
            ptrace.set_sigmask(thread.tid, ptrace.get_sigmask(thread.tid) | bit(number))
        was_reset = (thread.known_mask | self._ignored) & bit(number)
        if was_reset and number in self._saved and not self.stale:
            with suppress(CallFailed):
                self._exchange(thread, number, self._saved[number])

    def _exchange(self, thread: LinuxThread, number: int, action: bytes | None) -> bytes:
        space = thread.process.space
        with (
            injecting(thread) as injector,
            space.scratch.borrowed(injector, 2 * _ACTION_SIZE) as new,
        ):
            old = new + _ACTION_SIZE
            space.memory.write(new, action or b"")
            injector.call("rt_sigaction", number, new if action else 0, old, 8)
            return space.memory.read(old, _ACTION_SIZE)
