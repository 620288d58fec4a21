"""Calls that fail with EINTR after any stop, where others are restarted. See signal(7).

We have them restarted too, unless a handler runs, so that only the program's own signals cut
them short. One that has a timeout starts it afresh.
"""

import errno

from stub.targets.linux import procfs, ptrace
from stub.targets.linux.injection import Injector
from stub.targets.linux.thread import ERESTARTNOHAND, Call, LinuxThread, Place

_FRAGILE = frozenset({
    "epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "rt_sigtimedwait_time64",
    "semop", "semtimedop", "semtimedop_time64", "io_getevents", "io_uring_enter",
    "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg",
})  # fmt: skip
_FRAGILE_ON_SOCKETS = frozenset({"read", "readv", "write", "writev"})


def restart_if_fragile(thread: LinuxThread) -> None:
    abi = thread.process.arch.syscalls
    if abi.rewinds_before_stop and thread.place is not Place.EXIT:
        _rewind(thread)
    elif thread.call_result() == -errno.EINTR and _is_fragile(thread, thread.call_in_progress()):
        thread.set(abi.result, -ERESTARTNOHAND)
        if thread.place is Place.EXIT:  # a restart happens only on the way through signal delivery
            ptrace.request(ptrace.INTERRUPT, thread.tid)


def _rewind(thread: LinuxThread) -> None:
    """The kernel has forgotten the call by now, so go by what was seen before the interrupt."""
    abi, blocked = thread.process.arch.syscalls, thread.blocked_in
    if not blocked or blocked.pc != thread.pc or thread.get(abi.result, True) != -errno.EINTR:
        return
    if _is_fragile(thread, blocked):
        start = thread.pc - len(abi.instructions[0])
        Injector(thread).aim(start, blocked.number, blocked.arguments[:1])
        thread.must_reenter = True


def _is_fragile(thread: LinuxThread, call: Call) -> bool:
    if call.name in _FRAGILE_ON_SOCKETS:
        return procfs.link(thread.tid, f"fd/{call.arguments[0]}").startswith(b"socket:")
    return call.name in _FRAGILE
