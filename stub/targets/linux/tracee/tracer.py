"""Resumes, pauses and waits for traced threads. No other module calls `waitpid`.

The tracer queues each status and acts on none, so any layer may pause threads at any time. Run
control takes the statuses from the queue in order. A caller that makes a thread run for a purpose
of its own gets that thread's next status directly, and run control never sees it.
"""

import math
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sized
from contextlib import suppress

from stub.diagnostics import threads_log
from stub.targets.linux.kernel import libc, procfs, ptrace, siginfo
from stub.targets.linux.kernel.ptrace import WALL, Event, Status, ThreadGone, decode
from stub.targets.linux.tracee.state import AFTER_EVENT, AFTER_SYSCALL, BORN, SEIZED, Plan, State
from stub.targets.linux.tracee.thread import Tracee

_RUNNING, _SYSCALL_EVENT = State.RUNNING, State.SYSCALL_EVENT
_LONGEST_TIMER = 1 << 30


def wait_for_child(pid: int) -> Status:
    """Wait for a child of our own that is not yet, or will never be, a Tracee."""
    return decode(os.waitpid(pid, 0)[1])


class Tracer:
    def __init__(self) -> None:
        self.wakeup_fd = libc.signal_descriptor(signal.SIGCHLD, signal.SIGALRM)
        self.running: set[Tracee] = set()
        self._tracees: dict[int, Tracee] = {}
        # A thread whose status is in here must not be resumed.
        self._queue: deque[tuple[Tracee, Status]] = deque()
        # Others may only ask whether it is empty.
        self.statuses: Sized = self._queue
        self.next_status = self._queue.popleft
        # A child can stop before its parent has told us of it.
        self._early: dict[int, Status] = {}
        # Each of these threads is interrupted at its time, if it has not stopped by then.
        self._alarms: dict[Tracee, float] = {}
        self._next_alarm = math.inf

    def add(self, tracee: Tracee, stopped_at: State | None = None) -> None:
        """Unless we have already taken its first stop, a new thread has one on the way."""
        self._tracees[tracee.tid] = tracee
        if stopped_at:
            tracee.state = stopped_at
            return
        self.running.add(tracee)
        if early := self._early.pop(tracee.tid, None):
            self._record(tracee.tid, early)
        elif not _is_ours(tracee.tid):  # It was killed, and reaped before we knew of it.
            self._record(tracee.tid, Status(Event.KILLED, signal.SIGKILL))

    def remove(self, tids: Collection[int]) -> None:
        """Forget these threads, and any of their statuses that are still queued."""
        for entry in [entry for entry in self._queue if entry[0].tid in tids]:
            self._queue.remove(entry)
        for tid in tids:
            self._drop(tid)

    def _drop(self, tid: int) -> None:
        if tracee := self._tracees.pop(tid, None):
            tracee.state = State.GONE
            self.running.discard(tracee)

    def put_back(self, tracee: Tracee, status: Status) -> None:
        self._queue.appendleft((tracee, status))

    def is_tracing(self, tid: int) -> bool:
        return tid in self._tracees or any(tracee.tid == tid for tracee, _ in self._queue)

    def unknown_children(self) -> list[int]:
        """Return the processes that we can wait for but have not added, such as new children."""
        return [pid for pid in procfs.process_ids() if pid not in self._tracees and _is_ours(pid)]

    def expect_death(self, tid: int) -> None:
        """Treat a stopped thread that has been sent SIGKILL as running until its exit arrives."""
        if (tracee := self._tracees.get(tid)) and tracee.state.is_stopped:
            tracee.state = State.RUNNING
            self.running.add(tracee)

    def with_statuses(self) -> set[Tracee]:
        return {tracee for tracee, _ in self._queue}

    def resume(self, tracee: Tracee, plan: Plan, number: int = 0) -> None:
        if tracee.rseq.owed_abort:
            tracee.rseq.pay_abort()
        if plan.allowed_calls:
            tracee.syscall.dispatch_outside(plan.allowed_calls)
        self._run(tracee, plan.mode.request, number)
        tracee.plan, tracee.interrupted = plan, False
        is_unobserved, name = plan.mode.is_unobserved, tracee.syscall.current.name
        if is_unobserved or name == "rseq":
            tracee.rseq.may_have_moved()
        if is_unobserved or name == "sigaltstack":
            tracee.handlers.forget_alternate_stack()
        if is_unobserved:
            tracee.handlers.lose_sight()

    def _run(self, tracee: Tracee, request: int, number: int) -> None:
        tracee.registers.release()
        ptrace.request(request, tracee.tid, 0, number)
        tracee.state = AFTER_SYSCALL[tracee.state] if request == ptrace.SYSCALL else _RUNNING
        tracee.clock.note_resumed()
        self.running.add(tracee)

    def run_to_stop(
        self, tracee: Tracee, request: int, number: int = 0, deadline: float | None = None
    ) -> Status:
        """Run a thread for the caller's own purpose. At the deadline, it is interrupted."""
        self._run(tracee, request, number)
        while deadline and tracee.state.is_running:
            if not self.collect_until(deadline):
                ptrace.request(ptrace.INTERRUPT, tracee.tid)
                break
        return self.take_stop(tracee)

    def await_stop(self, tracee: Tracee) -> None:
        """Wait until a thread has stopped, and leave its status in the queue."""
        while tracee.state.is_running:
            self.await_any()

    def take_stop(self, tracee: Tracee) -> Status:
        self.await_stop(tracee)
        if tracee.state.is_stopped:
            for index in reversed(range(len(self._queue))):
                owner, status = self._queue[index]
                if owner is tracee:
                    del self._queue[index]
                    return status
        raise ThreadGone(tracee.tid)

    def take_stop_if(self, tracee: Tracee, expected: Callable[[Status], bool]) -> bool:
        """Wait for a thread to stop. A status that the caller does not expect stays queued."""
        status = self.past_overtaken_fault(tracee, self.take_stop(tracee))
        if expected(status):
            return True
        self._queue.append((tracee, status))
        return False

    def past_overtaken_fault(self, tracee: Tracee, status: Status) -> Status:
        """If our interrupt has overtaken a trap or a fault, let that arrive. No code runs."""
        while status.event is Event.STOP and _has_queued_fault(tracee):
            status = self.run_to_stop(tracee, ptrace.CONT)
        return status

    def await_unknown(self, tids: Iterable[int]) -> int | None:
        """Wait until one of these threads, which have yet to be added, has stopped."""
        for tid in tids:
            while tid not in self._early and _is_ours(tid):
                if not self._poll(tid):
                    self.await_any()
            if tid in self._early:
                return tid
        return None

    def await_any(self) -> None:
        # Waiting for one thread alone can deadlock, since an exec or an exit waits for the others.
        tid, status = os.waitpid(-1, WALL)
        self._record(tid, decode(status))

    def discard(self, tracee: Tracee) -> None:
        """Kill a process that run control does not know of, and wait until it has gone."""
        if tracee.tid in self._tracees:
            os.kill(tracee.tid, signal.SIGKILL)
        while tracee.tid in self._tracees:
            self.await_any()
        self.remove([tracee.tid])

    def collect(self) -> None:
        """Queue every status that is ready."""
        try:
            os.read(self.wakeup_fd, 128)
        except BlockingIOError:
            return
        while self._poll(-1):
            pass
        if self._alarms and time.monotonic() >= self._next_alarm:
            self._ring_alarms()

    def interrupt_at(self, tracee: Tracee, deadline: float) -> None:
        """Call this just before resuming a thread. The alarm is dropped at its next stop."""
        self._alarms[tracee] = deadline = min(deadline, self._alarms.get(tracee, deadline))
        if deadline < self._next_alarm or self._next_alarm <= time.monotonic():
            self._set_timer()

    def _ring_alarms(self) -> None:
        now = time.monotonic()
        for tracee in [each for each, deadline in self._alarms.items() if deadline <= now]:
            del self._alarms[tracee]
            if tracee.state.is_running:
                self.interrupt(tracee)
        self._set_timer()

    def _set_timer(self) -> None:
        self._next_alarm = min(self._alarms.values(), default=math.inf)
        if self._alarms:
            seconds = min(self._next_alarm - time.monotonic(), _LONGEST_TIMER)
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-6))

    def collect_until(self, deadline: float) -> bool:
        """Wait for a status and queue it. Return False if the time is up first."""
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([self.wakeup_fd], [], [], left)[0]:
            return False
        self.collect()
        return True

    def interrupt(self, tracee: Tracee) -> None:
        # On some CPUs the kernel forgets a call that it interrupts, so look only once.
        is_first = tracee.plan.mode.runs_freely and not tracee.interrupted
        if is_first and tracee.arch.syscalls.rewinds_before_stop:
            tracee.syscall.note_interrupt(procfs.blocked_call(tracee.tid))
        tracee.interrupted = True
        with suppress(ThreadGone):
            ptrace.request(ptrace.INTERRUPT, tracee.tid)

    def pause(self, tracees: Iterable[Tracee]) -> None:
        """Stop threads without sending a signal, and queue their statuses."""
        waiting = [each for each in tracees if each.state.is_running and not each.in_vfork]
        for tracee in waiting:
            # These stop by themselves. An interrupt would stop them again as soon as they ran.
            if tracee.plan is not BORN and tracee.plan is not SEIZED:
                self.interrupt(tracee)
        while waiting:
            # Asking by id takes constant time, and asking for any thread does not.
            left = [t for t in waiting if t.state.is_running and not self._poll(t.tid)]
            if len(left) == len(waiting):
                self.await_any()
            waiting = left

    def _poll(self, wanted: int) -> bool:
        try:
            tid, status = os.waitpid(wanted, WALL | os.WNOHANG)
        except ChildProcessError:
            return False
        if tid:
            self._record(tid, decode(status))
        return tid != 0

    def _record(self, tid: int, status: Status) -> None:
        threads_log.debug("%d: %s", tid, status)
        tracee = self._tracees.get(tid)
        if tracee is None:
            self._record_unknown(tid, status)
            return
        self.running.discard(tracee)
        if self._alarms:
            self._alarms.pop(tracee, None)
        tracee.state = AFTER_EVENT[tracee.state][status.event]
        tracee.clock.note_stopped()
        if tracee.state is _SYSCALL_EVENT:
            tracee.in_vfork = status.event is Event.VFORK
        if not tracee.state.is_stopped:
            status = self._end(tracee, status)
        elif tracee.plan.allowed_calls:
            tracee.syscall.end_dispatch()
        self._queue.append((tracee, status))

    def _record_unknown(self, tid: int, status: Status) -> None:
        if status.event is Event.EXITING:
            _let_exit(tid)
        elif status.event in (Event.EXITED, Event.KILLED):  # It is an orphan, or was detached.
            self._early.pop(tid, None)
        else:
            self._early[tid] = status

    def _end(self, tracee: Tracee, status: Status) -> Status:
        """Find out what cannot be asked later about a thread that is going."""
        if status.event is Event.EXITING:
            call = tracee.syscall.in_progress()
            _let_exit(tracee.tid)
            return Status(Event.EXITING, call.arguments[0] & 0xFF if call.name == "exit" else -1)
        if status.event is Event.EXEC:
            # The leader and the caller are both gone, and a new thread has the leader's id.
            former = tracee.tid
            with suppress(ThreadGone):
                former = ptrace.event_message(tracee.tid)
            if former != tracee.tid and (caller := self._tracees.get(former)):
                caller.clock.note_stopped()
                self._drop(former)
            return Status(Event.EXEC, former)
        self._drop(tracee.tid)
        return status


def _is_ours(tid: int) -> bool:
    try:
        os.waitid(os.P_PID, tid, WALL | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _let_exit(tid: int) -> None:
    """This cannot wait, because an exec in another thread may be waiting for this one to end."""
    with suppress(ThreadGone):
        ptrace.request(ptrace.CONT, tid)


def _has_queued_fault(tracee: Tracee) -> bool:
    plan = tracee.plan
    if plan is BORN or (tracee.syscall_result() is not None and not plan.allowed_calls):
        return False
    faults = filter(siginfo.is_fault, list(ptrace.queued_signals(tracee.tid)))
    bits = (siginfo.bit(siginfo.number_of(info)) for info in faults)
    return any(not ptrace.get_sigmask(tracee.tid) & bit for bit in bits)
