"""What the client asks of threads, and when it hears of their stops.

Threads run and stop one by one, as in non-stop mode. All-stop is a policy on top of that: every
thread is paused before a stop is reported, and every request ends with the report.
"""

import time
from collections.abc import Sequence
from signal import SIGINT, SIGTRAP

from stub.targets.api import stops
from stub.targets.api.requests import ALL, EVERY_THREAD, Action, Motion, Policy, ThreadId
from stub.targets.api.stops import Signalled, Stop
from stub.targets.linux.control.detaching import is_owed
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.scheduler import Scheduler
from stub.targets.linux.control.sleepers import Sleepers
from stub.targets.linux.control.thread import CONTINUE, LinuxThread
from stub.targets.linux.kernel import ptrace

_STOP = Motion.STOP


class RunControl:
    def __init__(self, inferiors: Inferiors, scheduler: Scheduler, policy: Policy) -> None:
        self._inferiors = inferiors
        self._tracer = inferiors.tracer
        self._reports = inferiors.reports
        self._scheduler = scheduler
        self._policy = policy
        self._sleepers = Sleepers()
        self._awaits_stop = False  # An all-stop client has resumed, and waits for the reply.
        self._interrupt_wanted = False
        self._latest: LinuxThread | None = None

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        seen = {thread for each in exclude if (thread := self._inferiors.threads.get(each.tid))}
        self._awaits_stop = not self._policy.non_stop
        for action in actions:
            threads = [t for t in self._inferiors.matching(action.threads) if t not in seen]
            seen.update(threads)
            if action.motion is _STOP:
                self._ask_to_stop(threads, action)
            elif threads:
                self._ask_to_run(threads, action)
        if self._sleepers.held:
            self._sleepers.note_resume(others_run=bool(self._scheduler.ready))
        if self._awaits_stop and not seen:
            self._reports.note_idle(True)

    def _ask_to_stop(self, threads: list[LinuxThread], action: Action) -> None:
        for thread in threads:
            if thread.request:
                _replace_request(thread, action)
                if thread.tracee.state.is_running:
                    self._tracer.interrupt(thread.tracee)

    def _ask_to_run(self, threads: list[LinuxThread], action: Action) -> None:
        """At each all-stop step this visits every thread, so it makes no call for a plain one."""
        threads = [thread for thread in threads if thread.request is None]
        for thread in threads:
            if action.signal:
                thread.deliver_for_client(action.signal)
            thread.request, thread.last_stop = action, None
            if thread.points.charge:  # The time that the client has taken is not the point's.
                thread.points.drop_charge()
            if thread.errands.are_open:
                thread.errands.note_resume(thread.process.overwrite)
            if thread.unreported or thread.postponed:
                self._reports.drop_outdated(thread)
        if len(threads) > 1 and self._awaits_stop and action.motion is Motion.CONTINUE:
            threads = self._sleepers.hold_back(threads)
        self._scheduler.make_ready(threads)

    def interrupt(self) -> None:
        self._interrupt_wanted = True

    def advance(self) -> None:
        scheduler, sleepers = self._scheduler, self._sleepers
        if self._tracer.running or not scheduler.ready:
            self._tracer.collect()
        if not sleepers.held:
            self._work()
            return
        if sleepers.deadline:
            self._work()
            while not self._is_about_to_halt() and self._tracer.collect_until(sleepers.deadline):
                self._work()
        scheduler.handle_statuses()
        if not self._is_about_to_halt():
            woken, started = sleepers.release(), time.monotonic()
            scheduler.make_ready(woken)
            self._work()
            sleepers.note_wake(len(woken), started)

    def _work(self) -> None:
        scheduler = self._scheduler
        scheduler.handle_statuses()
        while scheduler.ready and not self._is_about_to_halt() and scheduler.resume_ready():
            scheduler.handle_statuses()

    def _is_about_to_halt(self) -> bool:
        return self._awaits_stop and (self._interrupt_wanted or self._reports.any_due())

    def next_stop(self) -> Stop | None:
        self.advance()
        if not (self._policy.non_stop or self._awaits_stop):
            return None
        if self._interrupt_wanted:
            return self._take_interrupt()
        if self._reports.any_due():
            return self._take_stop()
        return self._nothing_running() if self._reports.may_be_idle else None

    def _take_stop(self) -> Stop | None:
        all_stop = not self._policy.non_stop
        if all_stop and self._tracer.running:
            self._scheduler.pause(self._tracer.running)
            if not self._reports.any_due():  # The thread has been killed meanwhile.
                return self.next_stop()
        return self._hand_over(*self._reports.take(steps_first=all_stop))

    def _hand_over(self, thread: LinuxThread | None, stop: Stop) -> Stop:
        if thread:
            self._latest, thread.last_stop = thread, stop
            _replace_request(thread, None)
            self._inferiors.reveal_child(stop)
            thread.process.signal_actions.note_reported_stop()
        if not self._policy.non_stop:
            self._end_all_requests()
        return stop

    def _end_all_requests(self) -> None:
        for thread in self._inferiors.threads.values():
            thread.request = None
            if thread.range_step:
                thread.end_range_step()
        self._scheduler.forget_ready()
        self._sleepers.release()
        self._reports.note_idle(False)
        self._awaits_stop = False

    def _take_interrupt(self) -> Stop | None:
        """Stop a thread and call that SIGINT, which is what gdb expects. No signal is sent."""
        threads, non_stop = self._inferiors.matching(EVERY_THREAD), self._policy.non_stop
        thread = next((t for t in threads if t.request), threads[0] if threads else None)
        if thread is None or (non_stop and not thread.request):
            self._interrupt_wanted = False
            return self.next_stop()
        self._scheduler.pause([thread.tracee] if non_stop else self._tracer.running)
        if self._reports.has_endings:
            return self._take_stop()
        if thread.tracee.gone:
            return self.next_stop()
        if thread.unreported and isinstance(thread.unreported[0], stops.Execed):
            return self._hand_over(thread, self._reports.take_from(thread))
        self._interrupt_wanted = False
        self._reports.drop_steps()
        # If the user lets SIGINT through, gdb would go on to deliver it, or not stop at all.
        passed = SIGINT in (self._policy.program_signals or ())
        return self._hand_over(thread, Signalled(thread.id, 0 if passed else SIGINT))

    def _nothing_running(self) -> Stop | None:
        threads = self._inferiors.matching(EVERY_THREAD)
        is_idle = not any(thread.request for thread in threads)
        alive = (ptrace.is_alive(thread.id.tid) for thread in threads)
        if is_idle and (not all(alive) or self._inferiors.has_dying_process()):
            return None  # The last runner has taken its process with it, so an exit is coming.
        self._reports.note_idle(False)
        if is_idle and self._policy.nothing_running:
            return self._hand_over(None, stops.NothingRunning(EVERY_THREAD))
        return None

    def first_stop(self, thread: LinuxThread) -> Stop:
        """Show a process that has just been launched or attached to as stopped."""
        for each in self._inferiors.threads_of(thread.process):
            each.request = None
        self._latest, self._interrupt_wanted = thread, False
        thread.last_stop = Signalled(thread.id, SIGTRAP)
        return thread.last_stop

    def standing_stops(self) -> Sequence[Stop]:
        if self._policy.non_stop:
            self._resume_bystanders()
        else:
            self._scheduler.pause(self._tracer.running)
            self._end_all_requests()
        stopped = [t for t in self._inferiors.matching(EVERY_THREAD) if t.request is None]
        stopped.sort(key=lambda thread: thread is not self._latest)
        if not self._policy.non_stop:
            for thread in stopped[1:]:
                self._report_signal_again(thread)
        return [_standing_stop(thread) for thread in stopped]

    def _report_signal_again(self, thread: LinuxThread) -> None:
        """An all-stop client hears of one thread, and would resume the others without theirs."""
        stop = thread.last_stop
        if isinstance(stop, Signalled) and is_owed(thread, stop, self._policy):
            thread.last_stop = None
            self._reports.add(thread, stop)

    def _resume_bystanders(self) -> None:
        """In non-stop mode, gdb aborts if it finds several threads stopped when it connects.

        So only one thread of an attached process is held, beside any that have a stop to show.
        """
        threads = self._inferiors.matching(EVERY_THREAD)
        idle = [t for t in threads if t.process.attached and not (t.request or t.last_stop)]
        self._ask_to_run(idle, CONTINUE)
        self.advance()

    def forget_client(self) -> None:
        self._interrupt_wanted = self._awaits_stop = False

    def run_stopped(self, pid: int) -> None:
        """Resume the threads that wait for a client, with the signals that they had stopped for."""
        for thread in self._inferiors.matching(ThreadId(pid, ALL)):
            stop, number = thread.last_stop, 0
            if isinstance(stop, Signalled) and is_owed(thread, stop, self._policy):
                number = stop.signal
            self._ask_to_run([thread], Action(thread.id, Motion.CONTINUE, number))

    def run_unattended(self, thread: LinuxThread) -> None:
        """The client has gone. A thread that it took to be running just runs."""
        for child in self._inferiors.unseen_children(thread):
            self._scheduler.detach(child)
        if thread.request is None or thread.tracee.gone:
            return
        _replace_request(thread, CONTINUE)
        while thread.unreported:
            stop = self._reports.take_from(thread)
            self._inferiors.reveal_child(stop)
            if isinstance(stop, Signalled) and thread.tracee.signals.has_received(stop.signal):
                thread.tracee.signals.deliver(stop.signal)
            elif isinstance(stop, stops.Spawned):
                self._ask_to_run(self._inferiors.matching(stop.child), CONTINUE)
        self._scheduler.make_ready([thread])


def _replace_request(thread: LinuxThread, request: Action | None) -> None:
    thread.request = request
    thread.end_range_step()


def _standing_stop(thread: LinuxThread) -> Stop:
    """A new client has none of the old one's breakpoints, and must not follow a fork again."""
    stop = thread.last_stop or Signalled(thread.id, 0)
    return stop if isinstance(stop, Signalled) else stops.Stepped(thread.id)
