"""Why the system calls of one address space must be seen, and how they are."""

from enum import Enum, auto

from stub.diagnostics import points_log
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.tracee import Call


class Need(Enum):
    GUARDS = auto()  # No call may meet a closed guard.
    REWRITES = auto()  # The program may replace the code that is under a trap or a jump.
    KERNEL_WRITES = auto()  # A call may change watched memory.
    SIGTRAP_ACTION = auto()  # A trigger may reset the action, which must then be known.


class SyscallMonitor:
    """Any need is met by stopping every thread at the entry and the exit of every call."""

    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self.follows_all = False

    def serve(self, needs: set[Need]) -> None:
        points_log.debug("system calls are needed for %s", needs)
        self.follows_all = bool(needs)

    def before_run(self) -> None:
        """What we know of the process stays true only while we see the calls that change it."""
        self._injector.space.note_run(remaps_are_seen=self.follows_all)
        if not self.follows_all:
            self._injector.seccomp.may_have_changed()

    def after_syscall(self, call: Call) -> None:
        if call.name in ("seccomp", "prctl"):
            self._injector.seccomp.may_have_changed()
