"""Runs a trace in one address space. Each traced address is a point of trapline's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from stub.targets import TargetError
from stub.targets.api.requests import Point, PointKind
from stub.targets.arch.pads import NoPad
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.scheduler import Scheduler
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.kernel.ptrace import ThreadGone
from stub.targets.linux.points.code.pads import NotYet
from stub.targets.linux.points.record import Record, locate
from stub.targets.linux.tracing.ring import Ring, check_fit_for_pad, recipe
from stub.targets.tracing import Cause, Ending, Tally, Tracepoint, TracepointReport, plans
from stub.targets.tracing.experiment import Experiment


class _Agent:
    """Acts for the tracepoints at one address."""

    def __init__(self, collector: "Collector", tracepoints: Sequence[Tracepoint]) -> None:
        self._collector = collector
        self.tracepoints = tracepoints
        self.stops = 0

    def recipe(self) -> plans.Plan:
        return self._collector.recipe(self.tracepoints)

    def act(self, tid: int) -> None:
        self.stops += 1
        self._collector.hit(self.tracepoints, tid)


class Collector:
    def __init__(self, process: LinuxProcess, experiment: Experiment, inferiors: Inferiors) -> None:
        self.process = process
        self.points = process.space_points
        self._space = process.space
        self._experiment = experiment
        self._threads = inferiors.threads
        self._agents: dict[int, tuple[Record, _Agent]] = {}
        self._ring: Ring | None = None
        self._why_no_ring = ""
        self._active = True

    def update(self, address: int) -> None:
        table, tracepoints = self.points.table, self._experiment.active_at(address)
        point = Point(PointKind.BREAK, address, len(self._space.arch.trap))
        location = locate(self._space, point) if tracepoints else None
        self._space.stop_user_code()
        if old := self._agents.pop(address, None):
            table.withdraw(old[0])
        if location:
            agent = _Agent(self, tracepoints)
            self._agents[address] = Record(point, location=location, own=True, agent=agent), agent
            table.place(self._agents[address][0])

    def withdraw(self) -> None:
        for record, _ in self._agents.values():
            self.points.table.withdraw(record)
        self.points.installer.note_trace_ended([self._ring.addresses] if self._ring else [])
        self._ring, self._active = None, False

    def stop(self, ending: Ending) -> None:
        if self._active:
            with self.held():
                self._experiment.stop(ending)

    @contextmanager
    def held(self) -> Iterator[None]:
        experiment, ring = self._experiment, self._ring
        if ring:
            if not ring.shut():
                self._take_lock_away(ring)
            ring.take(experiment.buffer, experiment.counts)
        if not self._space.threads:
            experiment.stop(Ending(Cause.ERROR, error="the program has ended or called exec"))
        try:
            yield
        finally:
            if ring:
                ring.open(experiment.buffer.room if self._active else 0, experiment.counts)

    def _take_lock_away(self, ring: Ring) -> None:
        """The thread that holds the lock is stopped, waits for a CPU, or has been killed."""
        self._space.stop_user_code()
        for tracee in self._space.threads:
            if tracee.state.is_stopped:
                with suppress(TargetError):  # It is being killed.
                    self.points.installer.pads.undo_transaction(tracee)
        ring.unlock()

    def hit(self, tracepoints: Sequence[Tracepoint], tid: int) -> None:
        thread = self._threads[tid]
        with self.held():
            for tracepoint in tracepoints:
                if self._experiment.hit(tracepoint, thread) and tracepoint.step_count:
                    left = iter(range(tracepoint.step_count - 1, -1, -1))
                    thread.points.observe_steps(partial(self._stepped, tracepoint, thread, left))

    def _stepped(self, tracepoint: Tracepoint, thread: LinuxThread, left: Iterator[int]) -> bool:
        """Collect one step of a `while-stepping`. Return whether there are more to come."""
        if not self._active:
            return False
        with self.held():
            self._experiment.step(tracepoint, thread)
            if not (more := next(left)):
                self._experiment.end_pass(tracepoint)
        return self._active and more > 0

    def recipe(self, tracepoints: Sequence[Tracepoint]) -> plans.Plan:
        check_fit_for_pad(tracepoints, self._experiment, self._space.arch)
        self._ring = self._ring or self._map_ring()
        return recipe(tracepoints, self._experiment, self._ring)

    def _map_ring(self) -> Ring:
        if self._why_no_ring:
            raise NoPad(self._why_no_ring)
        injector, buffer = self.points.injector, self._experiment.buffer
        if (tracee := injector.injectable_thread()) is None:
            raise NotYet("no thread could map memory for its frames yet")
        try:
            with injector.borrow(tracee) as remote:
                ring = Ring(injector, remote, buffer.size)
        except ThreadGone:
            raise
        except TargetError as error:
            self._why_no_ring = str(error)
            raise NoPad(self._why_no_ring) from None
        ring.open(buffer.room, self._experiment.counts)
        return ring

    def reports(self) -> list[TracepointReport]:
        with self._experiment.held():
            return [self._report(each) for each in self._experiment.tracepoints.values()]

    def _report(self, tracepoint: Tracepoint) -> TracepointReport:
        number, address = tracepoint.number, tracepoint.address
        hits = self._experiment.counts[Tally.HITS, tracepoint]
        if address in self._agents:
            record, agent = self._agents[address]
            if tracepoint in agent.tracepoints:
                mechanism, why = record.service.mechanism.value, record.service.why_no_pad
                return TracepointReport(number, address, mechanism, hits, agent.stops, why)
        why = "it was not inserted" if tracepoint.enabled else "it is disabled"
        return TracepointReport(number, address, "none", hits, 0, why)


class LinuxTracing:
    def __init__(self, inferiors: Inferiors, scheduler: Scheduler) -> None:
        self._inferiors = inferiors
        self._scheduler = scheduler
        self._collector: Collector | None = None
        self.experiment = Experiment()

    def start(self, pid: int) -> None:
        process = self._inferiors.processes[pid]
        self._collector = Collector(process, self.experiment, self._inferiors)
        self.experiment.start(self._collector, process.arch)

    def is_running_in(self, pid: int) -> bool:
        points = self._collector and self._collector.points
        return self.experiment.running and points is self._inferiors.processes[pid].space_points

    def settle(self) -> None:
        points = self._collector and self._collector.points
        if points and points.installer.retired_mappings is not None:
            points.space.stop_user_code()
            self._scheduler.handle_statuses()
            self._scheduler.settle(points)

    def leave(self, process: LinuxProcess) -> None:
        if self._collector and self._collector.process is process:
            self._collector.stop(Ending(Cause.DISCONNECTED))

    def forget_client(self) -> None:
        if self._collector and not self.experiment.outlasts_client:
            self._collector.stop(Ending(Cause.DISCONNECTED))

    def reports(self) -> Sequence[TracepointReport]:
        return self._collector.reports() if self._collector else ()
