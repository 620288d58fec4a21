"""Keeps our stops from cutting a thread's system calls short.

Some calls fail with EINTR after any stop, where others are restarted: see signal(7). We have them
restarted too, unless a handler runs, so that only the program's own signals end them. A restarted
call would wait for its whole timeout again, so we end it ourselves when the first one runs out.
"""

import errno
import time
from contextlib import suppress
from typing import NamedTuple

from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.syscalls import timeouts, transfers
from stub.targets.linux.tracee import NO_CALL, Call, Mode, State, Tracee
from stub.targets.linux.tracee.syscall import ERESTARTNOHAND, ERESTARTSYS

_NOT_RESTARTED = frozenset({
    "epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "rt_sigtimedwait_time64",
    "semop", "semtimedop", "semtimedop_time64", "io_getevents", "io_uring_enter", "connect",
    "accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg",
    "io_pgetevents",
})  # fmt: skip
_EXIT = State.SYSCALL_EXIT
_LOSING_SIGHT = frozenset({Mode.CONTINUE, Mode.FILTERED, Mode.ENTER_HANDLER})


class _Wait(NamedTuple):
    call: Call
    began: float
    timeout: timeouts.Timeout | None

    @property
    def deadline(self) -> float | None:
        return self.began + self.timeout.seconds if self.timeout else None


class Restarts:
    def __init__(self, tracee: Tracee, injector: Injector) -> None:
        self._tracee = tracee
        self._injector = injector
        self._wait: _Wait | None = None
        # The call of `_wait` is being made afresh, and must be followed so that we can end it.
        self.is_timing = False
        # Whether the thread slept in a call when we last stopped it, and has not run since.
        self.was_asleep = False
        self._resumes_call = False
        self.unfinished: transfers.Unfinished | None = None

    def enter_rest(self, may_go_on: bool) -> bool:
        """Call this before a resume while there is an `unfinished` transfer, to go on with that."""
        tracee, unfinished = self._tracee, self.unfinished
        if not unfinished or tracee.syscall.before_extra_call:
            return False
        may_go_on = may_go_on and not (tracee.signals.is_owed_any() or tracee.signals.in_group_stop)
        self.unfinished = (
            transfers.begin_rest(self._injector, tracee, unfinished) if may_go_on else None
        )
        return self.unfinished is not None

    def on_resume(self, mode: Mode) -> None:
        self.was_asleep = False
        if mode in _LOSING_SIGHT:
            self._wait, self.is_timing = None, False
        elif self.is_timing and self._tracee.state is State.SYSCALL_ENTRY:
            self._set_alarm()

    def _set_alarm(self) -> None:
        """Even a call that is overdue is entered, for what it waits for may have come."""
        if self._wait and (deadline := self._wait.deadline):
            self._injector.space.tracer.interrupt_at(self._tracee, deadline)

    def on_interrupt(self) -> None:
        self.restart_if_failed()
        self._time_terminal_read()
        tracee = self._tracee
        self.was_asleep = tracee.was_cut_short()
        if tracee.interrupted and not (self.was_asleep or self.unfinished):
            self.unfinished = transfers.find_unfinished(tracee, self._call_just_left())

    def _call_just_left(self) -> Call:
        tracee = self._tracee
        if tracee.arch.syscalls.rewinds_before_stop:
            return tracee.syscall.before_interrupt
        return tracee.syscall.in_progress() if (tracee.syscall_result() or 0) > 0 else NO_CALL

    def on_entry(self) -> bool:
        """Return whether the call is a new one, and not just the rest of one that we cut short."""
        tracee, call, wait = self._tracee, self._tracee.syscall.current, self._wait
        if not (self.is_timing and wait and wait.call == call):
            self._begin(call)
        elif wait.timeout is None:
            self._wait = wait._replace(timeout=timeouts.of_descriptor(self._injector, tracee, call))
        if tracee.interrupted and call.operation in timeouts.SOCKET_CALLS:
            self._shake_off_interrupt()
        resumes, self._resumes_call = self._resumes_call, False
        return not resumes

    def _shake_off_interrupt(self) -> None:
        """An interrupt that has met the entry would still end the call after part of its bytes."""
        with suppress(CallFailed), self._injector.borrow(self._tracee):
            pass  # Being given back takes the thread through user mode, which clears that.

    def _begin(self, call: Call) -> None:
        self._wait = _Wait(call, time.monotonic(), timeouts.in_arguments(self._tracee, call))
        self.is_timing = False

    def on_exit(self) -> bool:
        """Return whether the call will be made again."""
        tracee, wait = self._tracee, self._wait
        if self.unfinished and tracee.syscall.before_extra_call:
            self.unfinished, self._wait = transfers.end_rest(tracee, self.unfinished), None
            return False
        if tracee.interrupted:
            self.unfinished = transfers.find_unfinished(tracee, tracee.syscall.current)
        result = tracee.syscall_result()
        if result is not None and result >= 0 and tracee.state is _EXIT:
            self._wait, self.is_timing = None, False
            return False
        if self.is_timing and wait and wait.timeout and self._has_run_out(wait, result):
            tracee.set_syscall_result(wait.timeout.result)
        self.restart_if_failed()
        # With this result the kernel starts the call afresh too.
        restarts_afresh = tracee.syscall_result() == -ERESTARTNOHAND or tracee.state is not _EXIT
        self.is_timing = restarts_afresh and self._may_have_timeout()
        self._time_terminal_read()
        if not self.is_timing:
            self._wait = None
        return tracee.will_restart_syscall()

    def _has_run_out(self, wait: _Wait, result: int | None) -> bool:
        """A `connect` that was made again says that it was under way already."""
        was_cut_short = result in (-errno.EINTR, -ERESTARTSYS, -ERESTARTNOHAND, -errno.EALREADY)
        return was_cut_short and time.monotonic() >= (wait.deadline or 0)

    def _may_have_timeout(self) -> bool:
        wait = self._wait
        return bool(wait and (wait.timeout or wait.call.operation in timeouts.SOCKET_CALLS))

    def on_restart(self) -> bool:
        """The call that has ended will be made again. Return whether that is our doing."""
        self._resumes_call = self.was_asleep = self._tracee.interrupted
        return self._resumes_call

    def restart_if_failed(self) -> None:
        """Restart a call that has failed with EINTR only because the thread was stopped."""
        tracee = self._tracee
        if tracee.arch.syscalls.rewinds_before_stop and tracee.state is not _EXIT:
            self._rewind()
        elif self._has_failed(tracee.syscall_result()) and self._adopt(self._failed_call()):
            tracee.set_syscall_result(-ERESTARTNOHAND)
            # The kernel restarts a call only on its way through signal delivery.
            if tracee.state is _EXIT:
                ptrace.request(ptrace.INTERRUPT, tracee.tid)

    def _time_terminal_read(self) -> None:
        """The kernel restarts it by itself, but with its whole timeout."""
        tracee = self._tracee
        is_read = tracee.syscall_result() == -ERESTARTSYS and self._name_in_registers() == "read"
        if is_read and timeouts.is_terminal_read(tracee, call := self._failed_call()):
            self._take_charge(call)

    def _name_in_registers(self) -> str:
        abi = self._tracee.arch.syscalls
        return abi.names.get(self._tracee.registers.get(abi.current), "")

    def _has_failed(self, result: int | None) -> bool:
        """The kernel does restart `io_pgetevents`, but with its whole timeout."""
        if result == -ERESTARTNOHAND:
            return self._name_in_registers() == "io_pgetevents"
        return result == -errno.EINTR

    def _failed_call(self) -> Call:
        syscall = self._tracee.syscall
        return syscall.current if self._tracee.state is _EXIT else syscall.in_progress()

    def _rewind(self) -> None:
        """The kernel has forgotten the call by now, so go by what was seen before the interrupt."""
        tracee, call = self._tracee, self._tracee.syscall.before_interrupt
        if call is NO_CALL or call.pc != tracee.registers.pc:
            return
        result = tracee.registers.get(tracee.arch.syscalls.result, signed=True)
        if result == -errno.EINTR and self._adopt(call):
            tracee.syscall.rewind(call._replace(arguments=call.arguments[:1]))
            tracee.syscall.require_reentry()

    def _adopt(self, call: Call) -> bool:
        """Return whether it is for us to restart the call. If so, take charge of its timeout."""
        if not (call.operation in _NOT_RESTARTED or self._is_on_socket(call)):
            return False
        self._take_charge(call)
        return True

    def _take_charge(self, call: Call) -> None:
        if not (self._wait and self._wait.call == call):
            self._begin(call)  # Its entry was not seen, so its time counts from now.
        self.is_timing = self._may_have_timeout()

    def _is_on_socket(self, call: Call) -> bool:
        """A descriptor that /proc hides counts as one, since nothing else fails in this way."""
        places = (place for _, place in timeouts.SOCKET_CALLS.get(call.name, ()))
        paths = (procfs.descriptor_path(self._tracee.tid, call.arguments[p]) for p in places)
        return any(path is None or path.startswith(b"socket:") for path in paths)
