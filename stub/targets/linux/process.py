"""One traced process, as the Target protocol shows it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.api.abilities import PointReport
from stub.targets.api.activity import Count
from stub.targets.api.requests import Point, Script
from stub.targets.arch import Architecture
from stub.targets.files.process_files import ProcessFiles
from stub.targets.formats.maps import Region
from stub.targets.linux import procfs, ptrace
from stub.targets.linux.points.forced import SignalActions
from stub.targets.linux.space import AddressSpace
from stub.targets.linux.thread import LinuxThread

if TYPE_CHECKING:
    from stub.targets.linux.counters import Tally


class LinuxProcess:
    def __init__(self, pid: int, attached: bool, space: AddressSpace) -> None:
        self.pid = pid
        self.attached = attached
        self.writing = self.points = self.counting = self
        self.threads: dict[int, LinuxThread] = {}
        self.leader_is_traced = True
        self.caught_syscalls: Container[int] | None = None
        self.vfork_parent: LinuxThread | None = None
        # A stop signal has been delivered, and the job-control stop that follows is news.
        self.stop_signal_delivered = False
        self._tallies: list[Tally] = []
        self.begin_image(space)

    def begin_image(self, space: AddressSpace) -> None:
        self.space = space
        self.arch: Architecture = space.arch
        self.files = ProcessFiles(lambda: f"/proc/{self._live_tid()}")
        self.signal_actions = SignalActions()
        self._auxv = b""

    def add_thread(self, tid: int) -> LinuxThread:
        thread = self.threads[tid] = LinuxThread(self, tid)
        self.space.threads[thread] = None
        return thread

    def set_trace_options(self, tid: int, extra: int = 0) -> None:
        options = trace_options(self.attached, tid == self.pid)
        ptrace.request(ptrace.SETOPTIONS, tid, 0, options | extra)

    def _live_tid(self) -> int:
        """/proc shows little of a process by way of a leader that has exited."""
        return next((tid for tid, thread in self.threads.items() if not thread.gone), self.pid)

    def executable(self) -> bytes:
        path = procfs.link(self._live_tid(), "exe")
        if not path:
            raise TargetError(f"cannot find the executable of process {self.pid}")
        return path.removesuffix(b" (deleted)")

    def auxv(self) -> bytes:
        self._auxv = self._auxv or procfs.read(self._live_tid(), "auxv")
        return self._auxv

    def regions(self) -> Sequence[Region]:
        return self.space.regions()

    def read_memory(self, address: int, length: int) -> bytes:
        data = self.space.read(address, length)
        if length and not data:
            raise TargetError(f"cannot read memory at {address:#x}")
        return data

    def write_memory(self, address: int, data: bytes) -> None:
        self.space.write(address, data)

    def insert_point(self, point: Point, script: Script) -> None:
        if self.space.planner.insert(self, point, script) and self.space.tracer.running:
            self.space.stop_free_runners()

    def remove_point(self, point: Point) -> None:
        self.space.planner.remove(point)
        if self.space.traced and self.space.tracer.running:
            self.space.stop_free_runners()  # so that they get their speed back

    def catch_syscalls(self, numbers: Container[int] | None) -> None:
        self.caught_syscalls = numbers
        self.space.stop_free_runners()

    def point_reports(self) -> Sequence[PointReport]:
        means = {thread.triggers.name for thread in self.threads.values() if thread.triggers}
        trigger = f"trigger ({', '.join(sorted(means))})" if means else "trigger"
        reports = (record.report() for record in self.space.planner.records.values())
        return [r._replace(mechanism=trigger) if r.mechanism == "trigger" else r for r in reports]

    def count_events(self, events: Sequence[str]) -> None:
        from stub.targets.linux import counters

        counters.check_names(events)
        self.stop_counting()
        tids, use_perf = list(self.threads), self.space.options.perf
        self._tallies = [counters.Tally(name, self.pid, tids, use_perf) for name in events]

    def stop_counting(self) -> None:
        while self._tallies:
            self._tallies.pop().close()

    def event_counts(self) -> Sequence[Count]:
        return [tally.count() for tally in self._tallies]

    def mark_counts(self) -> None:
        for tally in self._tallies:
            tally.mark()


def trace_options(attached: bool, leader: bool) -> int:
    """A leader's exit is otherwise silent while other threads live. The others' is not."""
    return (
        ptrace.FOLLOW_EVERYTHING | ptrace.TRACE_EXIT * leader | ptrace.KILL_ON_EXIT * (not attached)
    )
