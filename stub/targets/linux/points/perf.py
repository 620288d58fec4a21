"""Hardware triggers as perf events.

A hit sends SIGSTOP to the thread, which cannot block it and which never sees it. perf's own
`sigtrap` mode would lose every hit in a thread that blocks SIGTRAP.
"""

import fcntl
import os
import struct
from functools import cache
from signal import SIGSTOP

from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux import procfs
from stub.targets.linux.perf_events import BREAKPOINT, USER_MODE_ONLY, open_event

_F_SETOWN_EX, _F_OWNER_TID = 15, 0


class PerfEvent:
    def __init__(self, tid: int, trigger: Trigger) -> None:
        length = struct.calcsize("l") if trigger.kind is TriggerKind.EXECUTE else trigger.length
        fields = trigger.kind, trigger.address, length
        self._descriptor = open_event(tid, BREAKPOINT, USER_MODE_ONLY, trigger=fields)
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
    """Whether our events may signal this thread for good. If not, hits would be silent.

    The kernel goes by user ids, not capabilities, and a root of a user namespace loses the
    right when the program drops its privileges.
    """
    if os.geteuid() == 0:
        return _in_first_user_namespace()
    return int(procfs.status(tid)[b"Uid"].split()[0]) == os.geteuid()


@cache
def _in_first_user_namespace() -> bool:
    if not os.path.exists("/proc/self/uid_map"):  # a kernel without user namespaces
        return True
    return procfs.read(os.getpid(), "uid_map").split() == [b"0", b"0", b"4294967295"]
