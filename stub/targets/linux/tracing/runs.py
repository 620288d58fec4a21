"""The Tracing protocol for live processes. One process is traced at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stub.targets.linux.control import RunControl
from stub.targets.linux.family import Family
from stub.targets.tracing import Cause, Ending, TracepointReport
from stub.targets.tracing.experiment import Experiment

if TYPE_CHECKING:
    from stub.targets.linux.tracing.collector import Collector


class LinuxTracing:
    def __init__(self, family: Family, control: RunControl) -> None:
        self._family = family
        self._control = control
        self._collector: Collector | None = None
        self.experiment = Experiment()

    def start(self, pid: int) -> None:
        from stub.targets.linux.tracing.collector import Collector

        process = self._family.processes[pid]
        self._collector = process.space.collector = Collector(process, self.experiment)
        self.experiment.start(self._collector, process.arch)

    def is_running_in(self, pid: int) -> bool:
        collector = self._family.processes[pid].space.collector
        return self.experiment.running and collector is self._collector

    def settle(self) -> None:
        if (collector := self._collector) and collector.is_left_over:
            collector.space.stop_user_code()
            self._control.handle_statuses()
            self._control.settle(collector.space)

    def forget_client(self) -> None:
        if self._collector and not self.experiment.outlasts_client:
            self._collector.stop(Ending(Cause.DISCONNECTED))

    def reports(self) -> Sequence[TracepointReport]:
        return self._collector.reports() if self._collector else ()
