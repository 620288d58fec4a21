"""Why the system calls of one address space must be seen, and how they are."""

import time
from enum import Enum, auto

from stub.diagnostics import points_log
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Call

# With no need, calls are still followed for so many stops, and for so many more each second.
_SPARE_STOPS, _SPARE_STOPS_A_SECOND = 500, 100
_CONFINING = frozenset({"seccomp", "prctl", "arch_prctl", "setrlimit", "prlimit64", "personality"})


class Need(Enum):
    GUARDS = auto()  # No call may meet a closed guard.
    REWRITES = auto()  # The program may replace the code that is under a trap or a jump.
    KERNEL_WRITES = auto()  # A call may change watched memory.
    SIGTRAP_ACTION = auto()  # A trigger may reset the action, which must then be known.


class SyscallMonitor:
    """Any need is met by stopping every thread at the entry and the exit of every call.

    To repair what gdb's own trap in the loader does to SIGTRAP takes seeing the calls too. That is
    not worth a program's speed, so it is done only while they are few.
    """

    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self.background = BackgroundUsers(injector)
        self.has_needs = self.follows_all = False
        self._spare, self._spare_at = float(_SPARE_STOPS), time.monotonic()

    def serve(self, needs: set[Need]) -> None:
        points_log.debug("system calls are needed for %s", needs)
        self.has_needs = bool(needs)
        self.follows_all = self.follows_all or self.has_needs

    def plan_run(self, threads: int, forces_sigtrap: bool) -> None:
        """Decide whether to follow the calls of so many threads that are about to be resumed."""
        if self.has_needs:
            return
        # Following can begin only if it covers every thread, and is begun only if it may last.
        if forces_sigtrap and (self.follows_all or not self._injector.space.tracer.running):
            now, least = time.monotonic(), 0 if self.follows_all else _SPARE_STOPS / 5
            earned = (now - self._spare_at) * _SPARE_STOPS_A_SECOND
            self._spare, self._spare_at = min(self._spare + earned, _SPARE_STOPS), now
            self.follows_all = self._spare - threads >= least
            self._spare -= threads * self.follows_all
        else:
            self.follows_all = False

    def before_run(self) -> None:
        """What we know of the process stays true only while we see the calls that change it."""
        self._injector.space.note_run(remaps_are_seen=self.follows_all)
        if not self.follows_all:
            self._injector.confinement.may_have_changed()
            self.background.forget()

    def after_syscall(self, call: Call) -> bool:
        """Return whether the call may have changed what is safe to do in the process."""
        if call.name not in _CONFINING or (call.name == "prlimit64" and not call.arguments[2]):
            return False
        self._injector.confinement.may_have_changed()
        return True
