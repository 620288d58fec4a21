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
from stub.targets.linux import libc, procfs

_TYPE_BREAKPOINT = 5
_EXCLUDE_KERNEL_AND_HYPERVISOR = 1 << 5 | 1 << 6
_CLOSE_ON_EXEC = 8
_F_SETOWN_EX, _F_OWNER_TID = 15, 0
# type, size, config, period, sample type, read format, flags, wake-up count, kind, address, length
_ATTRIBUTES = struct.Struct("IIQQQQQIIQQ")


class PerfEvent:
    def __init__(self, tid: int, trigger: Trigger) -> None:
        length = struct.calcsize("l") if trigger.kind is TriggerKind.EXECUTE else trigger.length
        attributes = _ATTRIBUTES.pack(
            _TYPE_BREAKPOINT, _ATTRIBUTES.size, 0, 1, 0, 0, _EXCLUDE_KERNEL_AND_HYPERVISOR, 1,
            trigger.kind, trigger.address, length,
        )  # fmt: skip
        self._descriptor = libc.syscall("perf_event_open", attributes, tid, -1, -1, _CLOSE_ON_EXEC)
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
