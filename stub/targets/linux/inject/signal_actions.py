"""Repairs what our faults and traps do to the program's signal handling.

When a thread raises a signal that it blocks or ignores, the kernel unblocks the signal and resets
the process's action for it, and only then tells us. To put them back we must know both beforehand.
We do while system calls are followed. Otherwise we go by a recent look, and by what is left.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from signal import SIGBUS, SIGFPE, SIGILL, SIGTRAP

from stub.diagnostics import notify, signal_name
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector, can_inject
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.kernel.siginfo import bit
from stub.targets.linux.tracee import SPAWNS, Call, State, Tracee

# Traps and triggers alone raise only this.
ONLY_SIGTRAP = (SIGTRAP,)
_ACTION_SIZE = 32
_SECONDS_BETWEEN_LOOKS, _STOPS_BETWEEN_LOOKS = 0.25, 32
# A thread that blocks these has blocked every signal.
_BLOCKED_WHOLESALE = bit(SIGILL) | bit(SIGFPE) | bit(SIGBUS)


def _was_blocked(tracee: Tracee, number: int) -> bool:
    if (known := tracee.has_blocked(number)) is not None:
        return known
    mask = ptrace.get_sigmask(tracee.tid)
    is_as_before = tracee.signals.earlier_mask == mask | bit(number)
    blocks_the_rest = mask & _BLOCKED_WHOLESALE == _BLOCKED_WHOLESALE
    # A handler that has survived proves that the signal was not blocked.
    return (is_as_before or blocks_the_rest) and not procfs.signal_sets(tracee.tid)[1] & bit(number)


class SignalActions:
    """One process's actions for the signals that our mechanisms raise."""

    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self._numbers: tuple[int, ...] = ONLY_SIGTRAP
        # These are the actions that are not the default. One that could not be read is None.
        self._saved: dict[int, bytes | None] = {}
        self._ignored = self._stops = 0
        self._stale = True
        self._next_look = self._next_read = 0.0
        self.has_sigtrap_action = False

    def _is_about_ours(self, call: Call) -> bool:
        is_action = call.name in ("rt_sigaction", "sigaction", "signal")
        return is_action and call.arguments[0] in self._numbers

    def are_used_by(self, tracee: Tracee) -> bool:
        """Whether a stopped thread is about to run, read, set or copy one of the actions."""
        if tracee.state is State.SYSCALL_ENTRY:
            call = tracee.syscall.current
            return (call.name in SPAWNS and bool(self._saved)) or self._is_about_ours(call)
        owed = tracee.signals.owed
        return bool(owed) and tracee.state is State.SIGNAL_STOP and owed[0].number in self._numbers

    def note_syscall(self, call: Call) -> None:
        self._stale = self._stale or self._is_about_ours(call)

    def note_delivery(self, number: int) -> None:
        self._stale = self._stale or number in self._numbers  # The handler may be for one use only.

    def note_reported_stop(self) -> None:
        """A fast machine reports many stops between two looks, so the stops are counted too."""
        self._stops += 1
        if self._stops < _STOPS_BETWEEN_LOOKS or self._stops % _STOPS_BETWEEN_LOOKS == 0:
            self._next_look = 0.0

    def before_followed_run(self, tracee: Tracee, numbers: tuple[int, ...]) -> None:
        """`numbers` are the signals that the mechanisms in use can raise."""
        if numbers is not self._numbers:
            self._numbers, self._stale = numbers, True
        if self._stale and can_inject(tracee):
            self._save(tracee, numbers)
            self._stale = False

    def has_missed_change(self, tid: int) -> bool:
        """Whether a program that runs unobserved has got a SIGTRAP action since the last look."""
        ignored, caught = procfs.signal_sets(tid)
        is_known = self.has_sigtrap_action or SIGTRAP in self._saved
        return bool((ignored | caught) & bit(SIGTRAP)) and not is_known

    def note_missed_change(self) -> None:
        self.has_sigtrap_action, self._next_look = True, 0.0

    def begin_unobserved_run(self) -> bool:
        """Return whether it is time to `look` first."""
        self._stale = True
        return time.monotonic() >= self._next_look

    def look(self, tracees: Sequence[Tracee]) -> None:
        """Only traps and triggers can stop these threads, so only SIGTRAP's action matters."""
        now = time.monotonic()
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        ignored, caught = procfs.signal_sets(tracees[0].tid)
        self.has_sigtrap_action = bool((ignored | caught) & bit(SIGTRAP))
        if self._saved and self._injector.space.tracer.running:
            return  # A running thread may just have had the action reset.
        if not self.has_sigtrap_action:
            self._saved = {}
            return
        # Reading the action itself takes calls in the process, so that is done less often.
        is_due = SIGTRAP not in self._saved or now > self._next_read
        if is_due and (tracee := next(filter(can_inject, tracees), None)):
            self._next_read = self._next_look
            self._save(tracee, ONLY_SIGTRAP)

    def _save(self, tracee: Tracee, numbers: tuple[int, ...]) -> None:
        self._ignored, caught = procfs.signal_sets(tracee.tid)
        changed = [number for number in numbers if (self._ignored | caught) & bit(number)]
        self._saved = dict.fromkeys(changed)
        with suppress(CallFailed):  # `repair` says so if an action is lost because of this.
            self._saved = {number: self._exchange(tracee, number, None) for number in changed}

    def repair(self, tracee: Tracee, number: int) -> None:
        """Call this when the signal that a thread has stopped for turns out to be our doing."""
        was_blocked = _was_blocked(tracee, number)
        if was_blocked:
            ptrace.set_sigmask(tracee.tid, ptrace.get_sigmask(tracee.tid) | bit(number))
        if (was_blocked or self._ignored & bit(number)) and number in self._saved:
            try:
                self._put_back(tracee, number)
            except CallFailed as error:
                del self._saved[number]
                notify(f"the kernel has reset the action for {signal_name(number)}: {error}")

    def _put_back(self, tracee: Tracee, number: int) -> None:
        """The kernel clears the handler, which is the first word, and leaves the rest alone."""
        action, word = self._saved[number], tracee.arch.word_size
        if action is None:
            raise CallFailed("no call of ours could save it beforehand")
        if not self._stale or self._exchange(tracee, number, None) == bytes(word) + action[word:]:
            self._exchange(tracee, number, action)

    def _exchange(self, tracee: Tracee, number: int, action: bytes | None) -> bytes:
        memory = self._injector.space.memory
        if memory.denial:
            raise CallFailed(memory.denial)
        with self._injector.small_buffer(tracee, 2 * _ACTION_SIZE) as (remote, new):
            old = new + _ACTION_SIZE
            memory.write(new, (action or b"").ljust(2 * _ACTION_SIZE, b"\0"))
            remote.call("rt_sigaction", number, new if action else 0, old, 8)
            return memory.read(old, _ACTION_SIZE)
