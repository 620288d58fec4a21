"""Keeps our stops from cutting a thread's system calls short.

Some calls fail with EINTR after any stop, where others are restarted: see signal(7). We have them
restarted too, unless a handler runs, so that only the program's own signals end them. A timeout in
milliseconds is carried over, because frequent stops would otherwise put it off for ever.
"""

import errno
import math
import time
from typing import NamedTuple

from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.tracee import NO_CALL, Call, State, Tracee
from stub.targets.linux.tracee.syscall import ERESTARTNOHAND

_NOT_RESTARTED = frozenset({
    "epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "rt_sigtimedwait_time64",
    "semop", "semtimedop", "semtimedop_time64", "io_getevents", "io_uring_enter", "connect",
    "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg",
})  # fmt: skip
# These fail only on a socket. Each comes with the arguments that may be that socket.
_NOT_RESTARTED_ON_SOCKETS = {
    **dict.fromkeys(("read", "readv", "preadv2", "write", "writev", "pwritev2"), (0,)),
    "sendfile": (0, 1),
    "splice": (0, 2),
}
_EXIT = State.SYSCALL_EXIT
_MILLISECONDS_AT = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}


class _Timeout(NamedTuple):
    call: Call
    deadline: float

    @property
    def argument(self) -> int:
        return _MILLISECONDS_AT[self.call.name]


class Restarts:
    def __init__(self, tracee: Tracee) -> None:
        self._tracee = tracee
        # While there is one, the thread's calls must be followed so that it can be shortened.
        self.timeout: _Timeout | None = None
        # Whether the thread slept in a call when we last stopped it, and has not run since.
        self.was_asleep = False
        self._resumes_call = False

    def on_resume(self, enters_handler: bool) -> None:
        self.was_asleep = False
        if enters_handler:
            self.timeout = None

    def on_interrupt(self) -> None:
        self.restart_if_failed()
        self.was_asleep = self._tracee.was_cut_short()

    def on_entry(self) -> bool:
        """Return whether the call is a new one, and not just the rest of one that we cut short."""
        tracee, call = self._tracee, self._tracee.syscall.current
        if self.timeout and self.timeout.call == call:
            left = max(0, math.ceil((self.timeout.deadline - time.monotonic()) * 1000))
            tracee.registers.set(tracee.arch.syscalls.arguments[self.timeout.argument], left)
        else:
            self.timeout = _timeout_of(call)
        resumes, self._resumes_call = self._resumes_call, False
        return not resumes

    def on_exit(self) -> bool:
        """Return whether the call will be made again."""
        tracee = self._tracee
        if timeout := self.timeout:
            register = tracee.arch.syscalls.arguments[timeout.argument]
            tracee.registers.set(register, timeout.call.arguments[timeout.argument])
            if tracee.syscall_result() not in (-errno.EINTR, -ERESTARTNOHAND):
                self.timeout = None
        if (tracee.syscall_result() or 0) >= 0 and tracee.state is _EXIT:
            return False
        self.restart_if_failed()
        return tracee.will_restart_syscall()

    def on_restart(self) -> bool:
        """The call that has ended will be made again. Return whether that is our doing."""
        self._resumes_call = self.was_asleep = self._tracee.interrupted
        return self._resumes_call

    def restart_if_failed(self) -> None:
        """Restart a call that has failed with EINTR only because the thread was stopped."""
        tracee = self._tracee
        if tracee.arch.syscalls.rewinds_before_stop and tracee.state is not _EXIT:
            self._rewind()
        elif tracee.syscall_result() == -errno.EINTR and self._adopt(tracee.syscall.in_progress()):
            tracee.set_syscall_result(-ERESTARTNOHAND)
            # The kernel restarts a call only on its way through signal delivery.
            if tracee.state is _EXIT:
                ptrace.request(ptrace.INTERRUPT, tracee.tid)

    def _rewind(self) -> None:
        """The kernel has forgotten the call by now, so go by what was seen before the interrupt."""
        tracee, call = self._tracee, self._tracee.syscall.before_interrupt
        if call is NO_CALL or call.pc != tracee.registers.pc:
            return
        result = tracee.registers.get(tracee.arch.syscalls.result, signed=True)
        if result == -errno.EINTR and self._adopt(call):
            tracee.syscall.rewind(call.number, call.arguments[:1])
            tracee.syscall.require_reentry()

    def _adopt(self, call: Call) -> bool:
        """Return whether it is for us to restart the call. If so, take charge of its timeout."""
        descriptors = (call.arguments[i] for i in _NOT_RESTARTED_ON_SOCKETS.get(call.name, ()))
        links = (procfs.link(self._tracee.tid, f"fd/{each}") for each in descriptors)
        if not (call.name in _NOT_RESTARTED or any(link.startswith(b"socket:") for link in links)):
            return False
        # If the call's entry was not seen, its time counts from now.
        self.timeout = self.timeout or _timeout_of(call)
        return True


def _timeout_of(call: Call) -> _Timeout | None:
    if call.name not in _MILLISECONDS_AT:
        return None
    milliseconds = call.arguments[_MILLISECONDS_AT[call.name]] % (1 << 32)
    is_finite = 0 < milliseconds < 1 << 31
    return _Timeout(call, time.monotonic() + milliseconds / 1000) if is_finite else None
