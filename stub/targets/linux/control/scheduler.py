"""The cycle that keeps threads going: handle each status, then resume the threads that may run."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from signal import SIGKILL

from stub.diagnostics import notify
from stub.targets import CallUnfinished, TargetError
from stub.targets.api.requests import Motion, Policy
from stub.targets.api.stops import Signalled, Stop
from stub.targets.linux.control import detaching, events, hits, resuming, transitions
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.ptrace import Event, Status, ThreadGone
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.points.thread import ThreadPoints
from stub.targets.linux.tracee import BORN, Mode, Plan, State, Tracee

_PLAIN_STOPS = (Event.SIGNAL, Event.SYSCALL, Event.STOP)
_AT_A_CALL = (State.SYSCALL_ENTRY, State.SYSCALL_EVENT, State.SYSCALL_EXIT)
_STOP = Motion.STOP


class Scheduler:
    def __init__(self, inferiors: Inferiors, policy: Policy) -> None:
        self._inferiors = inferiors
        self._tracer = inferiors.tracer
        self._reports = inferiors.reports
        self._policy = policy
        self._transitions = transitions.Transitions(inferiors, policy, self.make_ready)
        self._events = events.Events(policy, self._defer)
        self._deferred: deque[tuple[LinuxThread, hits.Handler]] = deque()
        # These threads are stopped, and may have to be resumed.
        self.ready: dict[LinuxThread, None] = {}
        self._has_met_bug = False

    def make_ready(self, threads: Iterable[LinuxThread]) -> None:
        self.ready.update(dict.fromkeys(threads))

    def forget_ready(self) -> None:
        self.ready = {}

    def _defer(self, thread: LinuxThread, handler: hits.Handler) -> None:
        self._deferred.append((thread, handler))

    def handle_statuses(self) -> None:
        statuses = self._tracer.statuses
        while statuses or self._deferred:
            try:
                if statuses:
                    tracee, status = self._tracer.next_status()
                    self._handle_or_keep(tracee, status)
                else:
                    thread, handler = self._deferred.popleft()
                    if not (tracee := thread.tracee).gone:
                        self._conclude(thread, handler(thread))
            except TargetError as error:
                self._on_failure([tracee.tid], error)

    def _handle_or_keep(self, tracee: Tracee, status: Status) -> None:
        """After a bug the clean-up must still act on this stop, unless it has been taken in."""
        try:
            self._handle(tracee, status)
        except TargetError:
            raise
        except Exception:
            if not (self._has_met_bug or tracee.signals.received):
                self._tracer.put_back(tracee, status)
            self._has_met_bug = True
            raise

    def _handle(self, tracee: Tracee, status: Status) -> None:
        thread = self._inferiors.thread_of(tracee)
        if status.event not in _PLAIN_STOPS:
            self._handle_transition(tracee, status)
            if thread:
                thread.points.release()
        elif thread and tracee.state.is_stopped:
            if tracee.plan is BORN and len(self.ready) == 1:  # Its parent may well wait for it.
                self.ready = {thread: None, **self.ready}
            self._conclude(thread, self._events.on_status(thread, status))

    def _handle_transition(self, tracee: Tracee, status: Status) -> None:
        unwanted = self._transitions.unwanted
        try:
            self._transitions.handle(tracee, status)
        finally:
            while unwanted:
                try:
                    self.detach(unwanted.pop(0))
                except TargetError as error:
                    self._on_failure([tracee.tid], error)

    def _conclude(self, thread: LinuxThread, stops: list[Stop]) -> None:
        for stop in stops:
            self._reports.add(thread, stop)
        self.ready[thread] = None
        thread.points.release()

    def resume_ready(self) -> bool:
        """Return whether that has left more to do at once."""
        batches: dict[LinuxProcess, list[LinuxThread]] = {}
        ready, self.ready = self.ready, {}
        for thread in ready:
            if thread.request is None or thread.unreported or not thread.tracee.state.is_stopped:
                continue
            if not self._policy.attended:
                self._tend_errands(thread)
            if thread.request.motion is _STOP:
                self._leave_syscall(thread.tracee)
                self._reports.add(thread, Signalled(thread.id, 0))
            # A vfork parent could only sleep, out of reach. Kept stopped, it can be examined.
            elif not (thread.tracee.in_vfork and self._inferiors.waits_for_traced_child(thread)):
                batches.setdefault(thread.process, []).append(thread)
        for threads in batches.values():
            try:
                if not self._tracer.statuses and resuming.resume_threads(threads, self._defer):
                    continue
            except TargetError as error:
                self._on_failure([thread.id.tid for thread in threads], error)
            self.make_ready(threads)
        return bool(self.ready or self._deferred or self._tracer.statuses)

    def _tend_errands(self, thread: LinuxThread) -> None:
        try:
            thread.errands.unwind_if_overdue()
        except TargetError as error:
            self._on_failure([thread.id.tid], error)

    def settle(self, points: SpacePoints, threads: Sequence[ThreadPoints] = ()) -> None:
        """Bring the points in the process up to date now, and not at the next resume."""
        with suppress(ThreadGone):
            while points.space.threads and not points.prepare(dict.fromkeys(threads, False)):
                self.handle_statuses()

    def pause(self, tracees: Iterable[Tracee]) -> None:
        """Stop threads, and any that they are creating, where the client can safely have them."""
        wanted = list(tracees)
        while wanted:
            self._tracer.pause(wanted)
            self.handle_statuses()
            for tracee in wanted:
                self._leave_syscall(tracee)
            self.handle_statuses()
            wanted = [tracee for tracee in self._tracer.running if tracee.plan is BORN]

    def _leave_syscall(self, tracee: Tracee) -> None:
        """gdb cannot restore a thread that is inside a call, so show it none unless it asks."""
        if tracee.state not in _AT_A_CALL or tracee.in_vfork:
            return
        thread = self._inferiors.thread_of(tracee)
        if thread is None or thread.unreported:
            return
        try:
            if tracee.state is State.SYSCALL_ENTRY:
                thread.points.syscall.abandon()  # It may have been given copies for the call.
                thread.process.space_points.injector.put_off_syscall(tracee)
            elif tracee.state is State.SYSCALL_EVENT:
                self._tracer.resume(tracee, Plan(Mode.FINISH_SYSCALL))
                self._tracer.await_stop(tracee)
            elif tracee.arch.syscalls.rewinds_before_stop and tracee.will_restart_syscall():
                # Until the kernel has rewound the call, its first argument is hidden.
                thread.process.space_points.injector.remote(tracee).reach_event_stop()
        except TargetError as error:
            self._on_failure([tracee.tid], error)

    def _on_failure(self, tids: list[int], error: TargetError) -> None:
        """A thread that is being killed will report that. Any other must end in a reported stop."""
        threads = filter(None, map(self._inferiors.threads.get, tids))
        stopped = [thread for thread in threads if thread.tracee.state.is_stopped]
        dying = [thread.id.tid for thread in stopped if not ptrace.is_alive(thread.id.tid)]
        if isinstance(error, ThreadGone):
            dying.append(error.tid)
        for tid in dying:
            self._tracer.expect_death(tid)
        if stopped and not dying:
            notify(f"cannot go on with thread {stopped[0].id.tid}: {error}")
            self._reports.add(stopped[0], Signalled(stopped[0].id, 0))

    def detach(self, process: LinuxProcess, was_asked: bool = True) -> None:
        """Raise TargetError, and keep the process, if it would come to harm without us."""
        self._stop_all(process)
        for thread in self._live_threads(process):
            for child in self._inferiors.unseen_children(thread):
                self.detach(child)
        try:
            with suppress(ThreadGone):
                self._wind_up(process, was_asked)
                self._take_points_out(process)
            for thread in self._live_threads(process):
                with suppress(ThreadGone):
                    detaching.return_signals(thread, self._policy)
        except TargetError as error:
            kind = CallUnfinished if isinstance(error, CallUnfinished) else TargetError
            raise kind(f"process {process.pid} stays attached: {error}") from None
        for thread in self._live_threads(process):
            with suppress(ThreadGone):
                detaching.detach_thread(thread.tracee)
        if parent := self._inferiors.vfork_parent_of(process):
            self.make_ready([parent])
        self._inferiors.forget_process(process)

    def _wind_up(self, process: LinuxProcess, was_asked: bool) -> None:
        for thread in self._live_threads(process):
            thread.errands.wind_up(process.overwrite, was_asked)
            if thread.errands.has_calls:
                raise CallUnfinished(f"thread {thread.id.tid} is in a function that gdb has called")
            detaching.finish_repair(thread)

    def _live_threads(self, process: LinuxProcess) -> list[LinuxThread]:
        return [thread for thread in self._inferiors.threads_of(process) if not thread.tracee.gone]

    def _stop_all(self, process: LinuxProcess) -> None:
        if any(tracee.pid == process.pid for tracee in self._tracer.with_statuses()):
            self.handle_statuses()
        while running := [tracee for tracee in self._tracer.running if tracee.pid == process.pid]:
            self.pause(running)
            if any(tracee.state.is_running and tracee.in_vfork for tracee in running):
                self._tracer.await_any()
                self.handle_statuses()

    def _take_points_out(self, process: LinuxProcess) -> None:
        parent, points = process.vfork_parent, process.space_points
        if parent and parent.tracee in points.space.threads:
            # The memory is the parent's too, so the points are only away until the child is done.
            self.settle(points, [parent])
        elif self._live_threads(process):
            self.pause(points.space.running())
            points.take_out_all()

    def kill(self, process: LinuxProcess) -> None:
        for thread in list(self._inferiors.threads_of(process)):
            for child in self._inferiors.unseen_children(thread):
                self.kill(child)
        # A thread that only shares the memory is a process to the kernel, and needs its own signal.
        for tid in {process.pid, *(thread.id.tid for thread in self._live_threads(process))}:
            with suppress(ProcessLookupError):
                os.kill(tid, SIGKILL)
            self._tracer.expect_death(tid)
        self.handle_statuses()
        while process.pid in self._inferiors.processes:
            self._tracer.await_any()
            self.handle_statuses()
        self._reports.forget_endings(process.pid)
        self._reports.note_idle(False)
