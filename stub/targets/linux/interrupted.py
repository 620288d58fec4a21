"""Calls that fail with EINTR after any stop, where others are restarted. See signal(7).

We have them restarted too, unless a handler runs, so that only the program's own signals cut
them short. A timeout in milliseconds is carried over, or frequent stops would put it off for ever.
"""

import errno
import math
import time

from stub.targets.linux import procfs, ptrace
from stub.targets.linux.injection import Injector
from stub.targets.linux.thread import ERESTARTNOHAND, Call, LinuxThread, Place

_FRAGILE = frozenset({
    "epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "rt_sigtimedwait_time64",
    "semop", "semtimedop", "semtimedop_time64", "io_getevents", "io_uring_enter", "connect",
    "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg",
})  # fmt: skip
# And the arguments that may be the socket.
_FRAGILE_ON_SOCKETS = {
    **dict.fromkeys(("read", "readv", "preadv2", "write", "writev", "pwritev2"), (0,)),
    "sendfile": (0, 1),
    "splice": (0, 2),
}
_MILLISECONDS_AT = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}


def restart_if_fragile(thread: LinuxThread) -> None:
    abi = thread.process.arch.syscalls
    if abi.rewinds_before_stop and thread.place is not Place.EXIT:
        _rewind(thread)
    elif thread.call_result() == -errno.EINTR and _is_fragile(
        thread, call := thread.call_in_progress()
    ):
        _note_deadline(thread, call)
        thread.set(abi.result, -ERESTARTNOHAND)
        if thread.place is Place.EXIT:  # a restart happens only on the way through signal delivery
            ptrace.request(ptrace.INTERRUPT, thread.tid)


def _rewind(thread: LinuxThread) -> None:
    """The kernel has forgotten the call by now, so go by what was seen before the interrupt."""
    abi, blocked = thread.process.arch.syscalls, thread.blocked_in
    if not blocked or blocked.pc != thread.pc or thread.get(abi.result, True) != -errno.EINTR:
        return
    if _is_fragile(thread, blocked):
        _note_deadline(thread, blocked)
        start = thread.pc - len(abi.instructions[0])
        Injector(thread).aim(start, blocked.number, blocked.arguments[:1])
        thread.must_reenter = True


def _note_deadline(thread: LinuxThread, call: Call) -> None:
    """If the call's entry was not seen, its time counts from now."""
    if thread.timed_call is None and call.name in _MILLISECONDS_AT:
        timeout = call.arguments[_MILLISECONDS_AT[call.name]] % (1 << 32)
        if 0 < timeout < 1 << 31:
            thread.timed_call = (call, time.monotonic() + timeout / 1000)


def shorten_timeout(thread: LinuxThread) -> None:
    """At a call's entry."""
    if thread.timed_call and thread.timed_call[0] == thread.call:
        left = max(0, math.ceil((thread.timed_call[1] - time.monotonic()) * 1000))
        thread.set(thread.process.arch.syscalls.arguments[_MILLISECONDS_AT[thread.call.name]], left)
    else:
        thread.timed_call = None
        _note_deadline(thread, thread.call)


def restore_timeout(thread: LinuxThread) -> None:
    """At a call's exit."""
    if thread.timed_call:
        call, index = thread.timed_call[0], _MILLISECONDS_AT[thread.timed_call[0].name]
        thread.set(thread.process.arch.syscalls.arguments[index], call.arguments[index])
        if thread.call_result() not in (-errno.EINTR, -ERESTARTNOHAND):
            thread.timed_call = None


def _is_fragile(thread: LinuxThread, call: Call) -> bool:
    descriptors = (call.arguments[index] for index in _FRAGILE_ON_SOCKETS.get(call.name, ()))
    links = (procfs.link(thread.tid, f"fd/{descriptor}") for descriptor in descriptors)
    return call.name in _FRAGILE or any(link.startswith(b"socket:") for link in links)
