"""One run of a trace in one address space. Each traced address is a point of trapline's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.api.requests import Point, PointKind
from stub.targets.arch.pads import NoPad
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.points import admission
from stub.targets.linux.points.pads import NotYet
from stub.targets.linux.points.recipes import Tracing
from stub.targets.linux.points.records import Record
from stub.targets.linux.ptrace import ThreadGone
from stub.targets.linux.thread import LinuxThread
from stub.targets.linux.tracing.planning import check_fit_for_pad, plan
from stub.targets.linux.tracing.ring import Ring
from stub.targets.tracing import Cause, Ending, Tally, Tracepoint, TracepointReport
from stub.targets.tracing.experiment import Experiment
from stub.targets.tracing.plans import Plan

if TYPE_CHECKING:
    from stub.targets.linux.process import LinuxProcess


class _Agent:
    """Acts for the tracepoints at one address."""

    def __init__(self, collector: Collector, tracepoints: Sequence[Tracepoint]) -> None:
        self._collector = collector
        self.tracepoints = tracepoints
        self.stops = 0

    def recipe(self) -> Tracing:
        return Tracing(self._collector.plan(self.tracepoints))

    def act(self, thread: LinuxThread) -> None:
        self.stops += 1
        self._collector.hit(self.tracepoints, thread)


@dataclass(slots=True)
class _Steps:
    tracepoint: Tracepoint
    left: int


class Collector:
    def __init__(self, process: LinuxProcess, experiment: Experiment) -> None:
        self._process = process
        self._experiment = experiment
        self.space = process.space
        # The threads that are in a `while-stepping`.
        self.stepping: dict[LinuxThread, list[_Steps]] = {}
        self._points: dict[int, tuple[Record, _Agent]] = {}
        self._ring: Ring | None = None
        # Also those of earlier runs, if no thread has been fit to unmap them.
        self._mapped: list[Ring] = self.space.collector._mapped if self.space.collector else []
        self._no_ring = ""
        self._active = self._loaded = True

    def update(self, address: int) -> None:
        planner, tracepoints = self.space.planner, self._experiment.active_at(address)
        if tracepoints:
            record = Record(Point(PointKind.BREAK, address, len(self.space.arch.trap)))
            admission.examine(self._process, record)
        self.space.stop_user_code()
        if old := self._points.pop(address, None):
            planner.withdraw(old[0])
        if tracepoints:
            agent = _Agent(self, tracepoints)
            record.agent, record.hook = agent, False
            self._points[address] = record, agent
            planner.add_own(record)

    def withdraw(self) -> None:
        self._active = False
        self.stepping.clear()
        for record, _ in self._points.values():
            self.space.planner.withdraw(record)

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
        if not self.space.threads:
            experiment.stop(Ending(Cause.ERROR, error="the program has ended or called exec"))
        try:
            yield
        finally:
            if ring:
                ring.open(experiment.buffer.room * self._active, experiment.counts)

    def _take_lock_away(self, ring: Ring) -> None:
        """Its holder is stopped, waits for a CPU, or has been killed."""
        self.space.stop_user_code()
        for thread in self.space.threads:
            if not (thread.running or thread.gone):
                with suppress(TargetError):  # it is being killed
                    self.space.pads.undo_transaction(thread)
        ring.unlock()

    def hit(self, tracepoints: Sequence[Tracepoint], thread: LinuxThread) -> None:
        with self.held():
            for tracepoint in tracepoints:
                if self._experiment.hit(tracepoint, thread) and tracepoint.step_count:
                    steps = _Steps(tracepoint, tracepoint.step_count)
                    self.stepping.setdefault(thread, []).append(steps)

    def stepped(self, thread: LinuxThread) -> None:
        if thread not in self.stepping:
            return
        series = self.stepping.pop(thread)
        with self.held():
            for steps in series:
                self._experiment.step(steps.tracepoint, thread)
                steps.left -= 1
                if not steps.left:
                    self._experiment.end_pass(steps.tracepoint)
        if self._active and (unfinished := [steps for steps in series if steps.left]):
            self.stepping[thread] = unfinished

    def plan(self, tracepoints: Sequence[Tracepoint]) -> Plan:
        check_fit_for_pad(tracepoints, self._experiment, self.space.arch)
        self._ring = self._ring or self._map_ring()
        return plan(tracepoints, self._experiment, self._ring)

    def _map_ring(self) -> Ring:
        if self._no_ring:
            raise NoPad(self._no_ring)
        thread, buffer = self.space.borrowable_thread(), self._experiment.buffer
        if thread is None or not can_inject_freely(thread):
            raise NotYet("no thread could map memory for its frames yet")
        try:
            with injecting(thread) as injector:
                ring = Ring(injector, buffer.size)
        except ThreadGone:
            raise
        except TargetError as error:
            self._no_ring = str(error)
            raise NoPad(self._no_ring) from None
        finally:
            self.space.mappings_may_change()
        self._mapped.append(ring)
        ring.open(buffer.room, self._experiment.counts)
        return ring

    @property
    def is_left_over(self) -> bool:
        return self._loaded and not self._active and bool(self.space.threads)

    def unload(self) -> bool:
        """With the layout settled: unmap what an ended run has left. Return whether it did."""
        space = self.space
        if not self.is_left_over or space.tracer.unhandled:
            return False
        thread = space.borrowable_thread()
        if thread is None or not can_inject_freely(thread):
            return False
        self._loaded = False
        self._unmap_rings(thread)
        if not (space.in_user_code() or any(patch.pad for patch in space.cover.layout.patches)):
            space.unmap_pads()
        return True

    def abandon(self) -> None:
        """The process is being let go. Its threads are stopped, and the jumps are lifted."""
        self.stop(Ending(Cause.DISCONNECTED))
        if thread := self.space.borrowable_thread():
            self._unmap_rings(thread)

    def _unmap_rings(self, thread: LinuxThread) -> None:
        self._ring = None
        while self._mapped:
            ring = self._mapped.pop()
            with suppress(CallFailed), injecting(thread) as injector:
                ring.unmap(injector)
        self.space.mappings_may_change()

    def reports(self) -> list[TracepointReport]:
        with self._experiment.held():
            return [self._report(each) for each in self._experiment.tracepoints.values()]

    def _report(self, tracepoint: Tracepoint) -> TracepointReport:
        number, address = tracepoint.number, tracepoint.address
        hits = self._experiment.counts[Tally.HITS, tracepoint]
        if address in self._points:
            record, agent = self._points[address]
            if tracepoint in agent.tracepoints:
                return TracepointReport(
                    number, address, record.mechanism, hits, agent.stops, record.no_pad
                )
        why = "it was not inserted" if tracepoint.enabled else "it is disabled"
        return TracepointReport(number, address, "none", hits, 0, why)
