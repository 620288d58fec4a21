"""`perf_event_open`, for counters and for hardware triggers."""

import fcntl
import os
import struct
from functools import cache
from signal import SIGSTOP

from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux.kernel import libc, procfs

HARDWARE, SOFTWARE, _BREAKPOINT = 0, 1, 5
INHERIT, USER_MODE_ONLY, NOT_BY_FORKS = 1 << 1, 1 << 5 | 1 << 6, 1 << 35

_CLOSE_ON_EXEC, _WITH_TIMES = 8, 3
_F_SETOWN_EX, _F_OWNER_TID = 15, 0
# The type, size, config, period, read format, flags, wake-up count, and a trigger's three fields.
_ATTRIBUTES = struct.Struct("IIQQ8xQQIIQQ")


def _open(tid: int, kind: int, *fields: int) -> int:
    attributes = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, *fields)
    return libc.syscall("perf_event_open", attributes, tid, -1, -1, _CLOSE_ON_EXEC)


def open_counter(tid: int, kind: int, config: int, flags: int) -> int:
    return _open(tid, kind, config, 0, _WITH_TIMES, flags, 0, 0, 0, 0)


class PerfTrigger:
    """Each hit sends SIGSTOP to the thread, which cannot block it and which never sees it.

    perf's own `sigtrap` mode would lose every hit in a thread that blocks SIGTRAP.
    """

    def __init__(self, tid: int, trigger: Trigger) -> None:
        kind, address, length = trigger
        if kind is TriggerKind.EXECUTE:
            length = struct.calcsize("l")
        fields = (0, 1, 0, USER_MODE_ONLY, 1, kind, address, length)  # Every hit is announced.
        self._descriptor = _open(tid, _BREAKPOINT, *fields)
        self._count = bytes(8)
        try:
            fcntl.fcntl(self._descriptor, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, tid))
            fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, SIGSTOP)
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_ASYNC)
        except OSError:
            self.close()
            raise

    def has_fired(self) -> bool:
        """Go by the count, because two hits at once share one signal."""
        before, self._count = self._count, os.read(self._descriptor, 8)
        return self._count != before

    def close(self) -> None:
        os.close(self._descriptor)


def can_signal(tid: int) -> bool:
    """Whether our events will always be allowed to signal this thread. If not, hits are silent.

    The kernel goes by user ids and not by capabilities, so the root of a user namespace loses the
    right when the program drops its privileges.
    """
    if os.geteuid() == 0:
        return _in_first_user_namespace()
    return int(procfs.status(tid)[b"Uid"].split()[0]) == os.geteuid()


@cache
def _in_first_user_namespace() -> bool:
    if not os.path.exists("/proc/self/uid_map"):  # The kernel has no user namespaces.
        return True
    return procfs.read(os.getpid(), "uid_map").split() == [b"0", b"0", b"4294967295"]
