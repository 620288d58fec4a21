"""Why the system calls of one address space must be seen, and how they are."""

import time
from collections.abc import Collection
from enum import Enum, auto

from stub.diagnostics import points_log
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Call, Sight

# With no need, calls are still followed for so many stops, and for so many more each second.
_SPARE_STOPS, _SPARE_STOPS_A_SECOND = 500, 100
# Filters are wanted after so many calls, less so many for each second that has passed.
_FREQUENT_CALLS, _FEW_CALLS_A_SECOND = 200, 50
# They are set up again only after calls have been followed for so many times as long as that took.
_PATIENCE = 4
CONFINING = frozenset({"seccomp", "prctl", "arch_prctl", "setrlimit", "prlimit64", "personality"})


class Need(Enum):
    GUARDS = auto()  # No call may meet a closed guard.
    REWRITES = auto()  # The program may replace the code that is under a trap or a jump.
    KERNEL_WRITES = auto()  # A call may change watched memory.
    SIGTRAP_ACTION = auto()  # A trigger may reset the action, which must then be known.


class SyscallMonitor:
    """While calls are few, a need is met by following each: stopping at its entry and its exit.

    Once they are frequent, filters are wanted, which stop only the calls that matter.

    To repair what gdb's own trap in the loader does to SIGTRAP takes seeing the calls too. That is
    not worth a program's speed, so it is done only while they are few.
    """

    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self.background = BackgroundUsers(injector)
        self.has_needs = self.sees_calls = False
        self._spare, self._spare_at = float(_SPARE_STOPS), time.monotonic()
        self._calls, self._counted_at, self._not_before = 0.0, 0.0, 0.0
        # This is the address of the call that has made them frequent, or 0 until one has.
        self.frequent_call = 0

    def note_followed(self, call: Call, at_once: bool) -> None:
        now = time.monotonic()
        self._calls = max(0, self._calls - (now - self._counted_at) * _FEW_CALLS_A_SECOND) + 1
        self._counted_at = now
        if at_once or (self._calls > _FREQUENT_CALLS and now > self._not_before):
            self.frequent_call = call.pc - 1

    def start_counting(self, seconds_spent: float) -> None:
        """The filters have gone, or were refused. Setting them up took so long."""
        self._calls, self.frequent_call = 0, 0
        self._not_before = time.monotonic() + _PATIENCE * seconds_spent

    def serve(self, needs: Collection[Need]) -> None:
        points_log.debug("system calls are needed for %s", list(needs))
        self.has_needs = bool(needs)
        self.sees_calls = self.sees_calls or self.has_needs

    def plan_run(self, threads: int, forces_sigtrap: bool) -> None:
        """Decide whether to follow the calls of so many threads that are about to be resumed."""
        if self.has_needs or self.frequent_call:
            return
        # Following can begin only if it covers every thread, and is begun only if it may last.
        if forces_sigtrap and (self.sees_calls or not self._injector.space.tracer.running):
            now, least = time.monotonic(), 0 if self.sees_calls else _SPARE_STOPS / 5
            earned = (now - self._spare_at) * _SPARE_STOPS_A_SECOND
            self._spare, self._spare_at = min(self._spare + earned, _SPARE_STOPS), now
            self.sees_calls = self._spare - threads >= least
            self._spare -= threads * self.sees_calls
        else:
            self.sees_calls = False

    def before_run(self, is_filtered: bool) -> None:
        """What we know of the process stays true only while we see the calls that change it."""
        sight = Sight.UNDER_POINTS if is_filtered else Sight.ALL
        self._injector.space.note_run(sight if self.sees_calls else Sight.NONE)
        if not self.sees_calls:
            self._injector.confinement.may_have_changed()
            self.background.forget()

    def after_syscall(self, call: Call) -> bool:
        """Return whether the call may have changed what is safe to do in the process."""
        if call.name not in CONFINING or (call.name == "prlimit64" and not call.arguments[2]):
            return False
        self._injector.confinement.may_have_changed()
        return True
