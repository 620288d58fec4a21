"""Run control. Threads run and stop one by one, and all-stop is a policy on top of that."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from signal import SIGINT

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.api.requests import EVERY_THREAD, Action, Motion, Policy, ThreadId
from stub.targets.api.stops import Execed, NothingRunning, Signalled, Spawned, Stop
from stub.targets.linux import ptrace, starting
from stub.targets.linux.events import interpret
from stub.targets.linux.family import CONTINUE, Family
from stub.targets.linux.hits import expect_return_from_handler
from stub.targets.linux.injection import put_off_call
from stub.targets.linux.ptrace import ThreadGone
from stub.targets.linux.sleepers import Sleepers
from stub.targets.linux.space import AddressSpace
from stub.targets.linux.status import ENDINGS, Event, Status
from stub.targets.linux.thread import LinuxThread, Place

_FAMILY_EVENTS = (*ENDINGS, Event.FORK, Event.VFORK, Event.CLONE, Event.EXEC, Event.VFORK_DONE)


class RunControl:
    def __init__(self, family: Family, policy: Policy) -> None:
        self._family = family
        self._tracer = family.tracer
        self._reports = family.reports
        self._policy = policy
        # Stopped threads that may have to be started.
        self._ready: dict[LinuxThread, None] = {}
        self._sleepers = Sleepers()
        self._resumed = False
        self._interrupt_wanted = False
        self.latest: LinuxThread | None = None

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        seen = set(exclude)
        for action in actions:
            for thread in self._family.matching(action.threads):
                if thread.id not in seen:
                    seen.add(thread.id)
                    self._apply(thread, action)
        self._resumed = not self._policy.non_stop
        if self._resumed:
            self._sleepers.hold_back(self._ready)
        self._family.lost_a_runner |= self._resumed and not seen

    def _apply(self, thread: LinuxThread, action: Action) -> None:
        if action.motion is Motion.STOP:
            if thread.request:
                thread.request = action
                if thread.running:
                    self._tracer.interrupt(thread)
        elif thread.request is None:
            # gdb passes on the signal of a job-control stop too, which would only repeat the stop.
            if action.signal and not thread.shows_job_stop(action.signal):
                thread.deliver(action.signal)
                with suppress(ThreadGone):
                    expect_return_from_handler(thread)
            thread.request, thread.last_stop = action, None
            if thread.unreported or thread.late_hits:
                self._reports.drop_outdated(thread)
            self._ready[thread] = None

    def make_ready(self, thread: LinuxThread) -> None:
        self._ready[thread] = None

    def drop_requests(self, thread: LinuxThread) -> None:
        """The client has gone. A thread that it took to be running just runs."""
        if thread.request is None:
            return
        thread.request = CONTINUE
        while thread.unreported:
            stop = thread.unreported.popleft()
            self._family.reveal(stop)
            if isinstance(stop, Signalled) and thread.has_received(stop.signal):
                thread.deliver(stop.signal)
            elif isinstance(stop, Spawned):
                self.resume([Action(stop.child, Motion.CONTINUE)])
        self._ready[thread] = None

    def settle(self, space: AddressSpace, threads: Sequence[LinuxThread] = ()) -> None:
        """Bring the points in the process up to date now, rather than when a thread next runs."""
        with suppress(ThreadGone):
            while space.threads and not starting.prepare(space, threads):
                self.handle_statuses()

    def interrupt(self) -> None:
        self._interrupt_wanted = True

    def forget_interrupt(self) -> None:
        self._interrupt_wanted = False

    def forget_client(self) -> None:
        self._interrupt_wanted = self._resumed = False

    def advance(self) -> None:
        if self._tracer.running or not self._ready:
            self._tracer.collect()
        self._work()
        if self._sleepers.held:
            self._wake_sleepers()

    def _work(self) -> None:
        self.handle_statuses()
        while self._ready and not self._is_about_to_halt() and self._start_ready():
            self.handle_statuses()

    def _wake_sleepers(self) -> None:
        sleepers = self._sleepers
        while not self._is_about_to_halt() and self._tracer.collect_until(sleepers.deadline):
            self._work()
        if not self._is_about_to_halt():
            woken, sleepers.held, started = sleepers.held, [], time.monotonic()
            self._ready.update(dict.fromkeys(woken))
            self._work()
            sleepers.note_wake(len(woken), started)

    def _is_about_to_halt(self) -> bool:
        return self._resumed and (self._interrupt_wanted or self._reports.any_due())

    def next_stop(self) -> Stop | None:
        self.advance()
        if not (self._policy.non_stop or self._resumed):
            return None
        if self._interrupt_wanted:
            return self._take_interrupt()
        if self._reports.any_due():
            return self._take_stop()
        return self._nothing_running() if self._family.lost_a_runner else None

    def _take_stop(self) -> Stop | None:
        all_stop = not self._policy.non_stop
        if all_stop and self._tracer.running:
            self.pause(self._tracer.running)
            if not self._reports.any_due():  # the thread has been killed meanwhile
                return self.next_stop()
        return self._hand_over(*self._reports.take(steps_first=all_stop))

    def _hand_over(self, thread: LinuxThread | None, stop: Stop) -> Stop:
        if thread:
            thread.request, thread.last_stop, self.latest = None, stop, thread
            self._family.reveal(stop)
        if not self._policy.non_stop:
            self._end_all_requests()
        return stop

    def _end_all_requests(self) -> None:
        for thread in self._tracer.threads.values():
            thread.request = None
        self._ready.clear()
        self._sleepers.held = []
        self._resumed = self._family.lost_a_runner = False

    def _take_interrupt(self) -> Stop | None:
        """Stop a thread and call it SIGINT, which is what gdb expects. No signal is sent."""
        threads = self._family.matching(EVERY_THREAD)
        thread = next((t for t in threads if t.request), threads[0] if threads else None)
        if thread is None or (self._policy.non_stop and not thread.request):
            self._interrupt_wanted = False
            return self.next_stop()
        self.pause([thread] if self._policy.non_stop else self._tracer.running)
        if self._reports.endings:
            return self._take_stop()
        if thread.gone:
            return self.next_stop()
        if thread.unreported and isinstance(thread.unreported[0], Execed):
            return self._hand_over(thread, thread.unreported.popleft())
        self._interrupt_wanted = False
        self._reports.drop_steps()
        # If the user lets SIGINT through, gdb would go on to deliver it, or not stop at all.
        passed = SIGINT in (self._policy.program_signals or ())
        return self._hand_over(thread, Signalled(thread.id, 0 if passed else SIGINT))

    def _nothing_running(self) -> Stop | None:
        threads = self._family.matching(EVERY_THREAD)
        if not any(thread.request for thread in threads):
            # If the last runner took its process with it, the exit is the news to wait for.
            if not all(map(_is_alive, threads)) or self._family.has_dying_process():
                return None
            if self._policy.nothing_running:
                self._family.lost_a_runner = False
                return self._hand_over(None, NothingRunning(EVERY_THREAD))
        self._family.lost_a_runner = False
        return None

    def halt(self) -> None:
        """Stop every thread, for a client that takes them all to be stopped."""
        self.pause(self._tracer.running)
        self._end_all_requests()

    def pause(self, threads: Iterable[LinuxThread]) -> None:
        """Stop threads, and any that they are creating, where the client can safely have them."""
        wanted = list(threads)
        while wanted:
            self._tracer.pause(wanted)
            self.handle_statuses()
            for thread in wanted:
                if thread.place in (Place.ENTRY, Place.MIDWAY):
                    self._leave_call(thread)
            self.handle_statuses()
            wanted = [thread for thread in self._tracer.running if thread.newborn]

    def _leave_call(self, thread: LinuxThread) -> None:
        """gdb cannot restore a thread that is inside a call, so show it none unasked."""
        if thread.running or thread.gone or thread.unreported or thread.vfork_child:
            return
        try:
            if thread.place is Place.ENTRY:
                put_off_call(thread)
            else:
                self._tracer.run(thread, ptrace.SYSCALL)
                self._tracer.wait(thread)
        except TargetError as error:
            self._on_failure([thread], error)

    def handle_statuses(self) -> None:
        unhandled = self._tracer.unhandled
        while unhandled:
            thread, status = unhandled.popleft()
            try:
                self._handle(thread, status)
            except TargetError as error:
                self._on_failure([thread], error)

    def _handle(self, thread: LinuxThread, status: Status) -> None:
        space = thread.process.space
        if status.event in _FAMILY_EVENTS:
            self._ready.update(dict.fromkeys(self._family.handle(thread, status)))
        elif not thread.gone:
            if thread.newborn and len(self._ready) == 1:  # its parent is likely to wait for it
                self._ready = {thread: None, **self._ready}
            for stop in interpret(thread, status, self._policy):
                self._reports.add(thread, stop)
            self._ready[thread] = None
        space.supervisor.stopped(thread)

    def _start_ready(self) -> bool:
        """Return whether that has left more to do at once."""
        batches: dict[AddressSpace, list[LinuxThread]] = {}
        ready, self._ready = self._ready, {}
        for thread in ready:
            if thread.request is None or thread.unreported or thread.running or thread.gone:
                continue
            if thread.request.motion is Motion.STOP:
                self._report_requested_stop(thread)
            elif not self._family.waits_for_traced_child(thread):
                batches.setdefault(thread.process.space, []).append(thread)
        for space, threads in batches.items():
            try:
                if not self._tracer.unhandled and starting.start(space, threads):
                    continue
            except TargetError as error:
                self._on_failure(threads, error)
            self._ready.update(dict.fromkeys(threads))
        return bool(self._ready or self._tracer.unhandled)

    def _report_requested_stop(self, thread: LinuxThread) -> None:
        if thread.place in (Place.ENTRY, Place.MIDWAY):
            self._leave_call(thread)
        self._reports.add(thread, Signalled(thread.id, 0))

    def _on_failure(self, threads: list[LinuxThread], error: TargetError) -> None:
        """Threads that are being killed will report that. Others must not be left hanging."""
        stopped = [t for t in threads if not (t.running or t.gone)]
        if isinstance(error, ThreadGone) and (lost := self._tracer.threads.get(error.tid)):
            self._tracer.expect_status(lost)
        dying = [thread for thread in stopped if not _is_alive(thread)]
        for thread in dying:
            self._tracer.expect_status(thread)
        if stopped and not dying and not isinstance(error, ThreadGone):
            warn(f"cannot go on with thread {stopped[0].tid}: {error}")
            self._reports.add(stopped[0], Signalled(stopped[0].id, 0))


def _is_alive(thread: LinuxThread) -> bool:
    """ptrace refuses a stopped thread as soon as it has been sent SIGKILL."""
    try:
        ptrace.get_sigmask(thread.tid)
    except ThreadGone:
        return False
    return True
