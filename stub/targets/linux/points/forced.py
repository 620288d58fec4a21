"""Repairs what our faults and traps do to the program's signal handling.

When a thread that blocks or ignores such a signal raises it, the kernel unblocks it and
resets the process's handler, and only then tells us. So both must be known beforehand.
They are while system calls are followed. Otherwise we go by a recent look and by what is left.
"""

import time
from contextlib import suppress
from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP

from stub.targets.linux import procfs, ptrace
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.points.footprint import SPAWNS
from stub.targets.linux.siginfo import bit
from stub.targets.linux.thread import Call, LinuxThread, Place

OURS = (SIGSEGV, SIGTRAP, SIGILL, SIGBUS)
_ACTION_SIZE = 32
_SECONDS_BETWEEN_GLANCES = 0.25
# A thread that blocks these has blocked every signal.
_BLOCKED_WHOLESALE = bit(SIGILL) | bit(SIGFPE) | bit(SIGBUS)


def is_about_our_signal(call: Call) -> bool:
    return call.name in ("rt_sigaction", "sigaction", "signal") and call.arguments[0] in OURS


def uses_action(thread: LinuxThread) -> bool:
    """Whether a stopped thread is about to run, read, set or copy our signals' actions."""
    if thread.place is Place.ENTRY:
        copies = thread.call.name in SPAWNS and thread.process.signal_actions.any_set
        return copies or is_about_our_signal(thread.call)
    return thread.place is Place.SIGNAL and any(each.number in OURS for each in thread.outbox[:1])


def triggers_force_sigtrap(thread: LinuxThread) -> bool:
    triggers = thread.triggers
    return triggers is not None and triggers.name == "ptrace" and bool(triggers.armed)


def _ignored_and_caught(thread: LinuxThread) -> tuple[int, int]:
    fields = procfs.status(thread.tid)
    return int(fields[b"SigIgn"], 16), int(fields[b"SigCgt"], 16)


def _seems_unblocked_by_force(thread: LinuxThread, number: int) -> bool:
    mask = ptrace.get_sigmask(thread.tid)
    if thread.mask_last_seen == mask | bit(number):
        return True
    # A handler that has survived proves that the signal was not blocked.
    blocks_the_rest = mask & _BLOCKED_WHOLESALE == _BLOCKED_WHOLESALE
    return blocks_the_rest and not _ignored_and_caught(thread)[1] & bit(number)


class SignalActions:
    """One process's actions for the signals that our mechanisms raise."""

    def __init__(self) -> None:
        self._saved: dict[int, bytes] = {}
        self._ignored = 0
        self.stale = True
        self._next_glance = self._next_question = 0.0

    @property
    def any_set(self) -> bool:
        return bool(self._saved)

    def learn(self, thread: LinuxThread) -> None:
        """Call before a thread runs with its system calls followed."""
        if self.stale and can_inject_freely(thread):
            self._read(thread, OURS)
            self.stale = False

    def glance(self, thread: LinuxThread) -> None:
        """Call before a thread runs unobserved, where only traps and triggers can stop it."""
        self.stale = True
        if triggers_force_sigtrap(thread):
            thread.mask_last_seen = ptrace.get_sigmask(thread.tid)
        now = time.monotonic()
        # A running thread may just have had the action reset.
        is_safe = not (self._saved and thread.process.space.tracer.running)
        if now > self._next_glance and is_safe and can_inject_freely(thread):
            self._next_glance = now + _SECONDS_BETWEEN_GLANCES
            self._read(thread, (SIGTRAP,))
            thread.process.space.unmap_scratch()

    def has_sigtrap_action(self, thread: LinuxThread) -> bool:
        """False if it has been asked very recently."""
        now = time.monotonic()
        if now < self._next_question:
            return False
        self._next_question = now + _SECONDS_BETWEEN_GLANCES
        return any(signals & bit(SIGTRAP) for signals in _ignored_and_caught(thread))

    def _read(self, thread: LinuxThread, numbers: tuple[int, ...]) -> None:
        self._ignored, caught = _ignored_and_caught(thread)
        changed = [number for number in numbers if (self._ignored | caught) & bit(number)]
        self._saved = {}
        with suppress(CallFailed):
            self._saved = {number: self._exchange(thread, number, None) for number in changed}

    def repair(self, thread: LinuxThread, number: int) -> None:
        """Call when a signal that the thread has stopped for turns out to be our doing."""
        known = thread.known_mask
        was_blocked = (
            _seems_unblocked_by_force(thread, number) if known is None else known & bit(number)
        )
        if was_blocked:
            ptrace.set_sigmask(thread.tid, ptrace.get_sigmask(thread.tid) | bit(number))
        if (was_blocked or self._ignored & bit(number)) and number in self._saved:
            with suppress(CallFailed):
                if not self.stale or self._looks_reset(thread, number):
                    self._exchange(thread, number, self._saved[number])

    def _looks_reset(self, thread: LinuxThread, number: int) -> bool:
        """The kernel clears the handler, which comes first, and leaves the rest of the action."""
        word = thread.process.arch.word_size
        return self._exchange(thread, number, None) == bytes(word) + self._saved[number][word:]

    def _exchange(self, thread: LinuxThread, number: int, action: bytes | None) -> bytes:
        space = thread.process.space
        with (
            injecting(thread) as injector,
            space.scratch.borrowed(injector, 2 * _ACTION_SIZE) as new,
        ):
            old = new + _ACTION_SIZE
            space.memory.write(new, (action or b"").ljust(2 * _ACTION_SIZE, b"\0"))
            injector.call("rt_sigaction", number, new if action else 0, old, 8)
            return space.memory.read(old, _ACTION_SIZE)
