"""One traced process, as the Target protocol shows it."""

from collections.abc import Container, Sequence
from contextlib import suppress

from stub.targets import TargetError
from stub.targets.api.abilities import PointReport
from stub.targets.api.activity import Count
from stub.targets.api.requests import Point, PointKind, Script
from stub.targets.files.process_files import ProcessFiles
from stub.targets.formats.maps import Region
from stub.targets.linux.control.errands import Overwrite
from stub.targets.linux.host import counters
from stub.targets.linux.inject.signal_actions import SignalActions
from stub.targets.linux.kernel import procfs
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.points.thread import ThreadPoints
from stub.targets.linux.tracee import Tracee
from stub.targets.loader.hooks import is_debugger_hook
from stub.targets.loader.memory import AT_ENTRY, read_auxv
from stub.targets.spans import holding

# gdb puts the copies for its displaced steps just after the entry point.
_DISPLACED_WITHIN = 256


class LinuxProcess:
    def __init__(self, pid: int, attached: bool, space_points: SpacePoints) -> None:
        self.pid = pid
        self.attached = attached
        self.writing = self.points = self.counting = self
        self.caught_syscalls: Container[int] | None = None
        # A stop signal has been delivered, so the group-stop that follows is news to the client.
        self.expects_group_stop = False
        self._tallies: list[counters.Tally] = []
        self.begin_image(space_points)

    def begin_image(self, space_points: SpacePoints) -> None:
        self.space_points, self.space = space_points, space_points.space
        self.arch = self.space.arch
        self.files = ProcessFiles(lambda: f"/proc/{self._live_tid()}")
        self.signal_actions = SignalActions(space_points.injector)
        # This thread waits in vfork until the process calls exec or exits.
        self.vfork_parent: ThreadPoints | None = None
        # These are kept, because /proc denies them once the program is not dumpable.
        self._auxv = self._executable = b""
        self.overwrite: Overwrite | None = None

    def descend_from(self, parent: "LinuxProcess", vfork_parent: ThreadPoints | None) -> None:
        self.caught_syscalls, self.vfork_parent = parent.caught_syscalls, vfork_parent
        self._auxv, self._executable = parent._auxv, parent._executable

    def expect_group_stop(self, expected: bool) -> None:
        self.expects_group_stop = expected

    def _tracees(self) -> list[Tracee]:
        return [tracee for tracee in self.space.threads if tracee.pid == self.pid]

    def _live_tid(self) -> int:
        """/proc shows little of a process by way of a leader that has exited."""
        live = (each.tid for each in self.space.threads if each.pid == self.pid and not each.gone)
        return next(live, self.pid)

    def executable(self) -> bytes:
        path = self._executable = procfs.link(self._live_tid(), "exe") or self._executable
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
        if self._auxv and 0 <= address - read_auxv(self).get(AT_ENTRY, 0) < _DISPLACED_WITHIN:
            self.overwrite = Overwrite(address, self.space.read(address, len(data)))
        self.space_points.write(address, data)

    def insert_point(self, point: Point, script: Script) -> None:
        table = self.space_points.table
        if point.kind.is_watch and not table.is_placed(point):
            self.space.stop_user_code()  # A write after the bytes are copied must not go unseen.
        if table.insert(point, script, self._is_hook):
            self.space.stop_free_runners()

    def _is_hook(self, address: int) -> bool:
        return is_debugger_hook(self, address, self.space.regions_around_code(address))

    def remove_point(self, point: Point) -> None:
        if record := self.space_points.table.records.get(point):
            self.space_points.table.withdraw(record)
        if self.space.tracer.running and self.space_points.monitor.has_needs:
            self.space.stop_free_runners()  # They get their speed back when they are resumed.
        # The point is gone all the same. This is how gdb learns that its code went first.
        if point.kind is PointKind.BREAK and self._is_unmapped(point.address):
            raise TargetError(f"the memory at {point.address:#x} has been unmapped")

    def _is_unmapped(self, address: int) -> bool:
        """False if that cannot be told, as when the process is dying or /proc denies us."""
        with suppress(TargetError):
            regions = () if self.space.memory.read(address, 1) else self.regions()
            return bool(regions) and not holding(regions, address)
        return False

    def catch_syscalls(self, numbers: Container[int] | None) -> None:
        self.caught_syscalls = numbers
        self.space.stop_free_runners()

    def look_at_sigtrap(self) -> None:
        """If the program has set an action unseen, stop it so that this is saved before a trap."""
        if self.space.running() and not self.space_points.monitor.sees_calls:
            with suppress(TargetError):  # It is exiting.
                if self.signal_actions.has_missed_change(self._live_tid()):
                    self._stop_unless_transferring()

    def _stop_unless_transferring(self) -> None:
        """A stop would end a `write` after part of its bytes."""
        calls = (each.syscall.in_progress().operation for each in self.space.running())
        if not any(name.startswith(("write", "send", "recv")) for name in calls):
            self.signal_actions.note_missed_change()
            self.space.stop_free_runners()

    def point_reports(self) -> Sequence[PointReport]:
        triggers = [tracee.triggers for tracee in self._tracees()]
        means = {"perf" if t.by_perf else "ptrace" for t in triggers if t.by_perf or t.by_ptrace}
        trigger = f"trigger ({', '.join(sorted(means))})" if means else "trigger"
        reports = (record.report() for record in self.space_points.table.listed())
        return [r._replace(mechanism=trigger) if r.mechanism == "trigger" else r for r in reports]

    def count_events(self, events: Sequence[str]) -> None:
        counters.check_names(events)
        self.stop_counting()
        tids, use_perf = [each.tid for each in self._tracees()], self.space_points.options.perf
        self._tallies = [counters.Tally(name, self.pid, tids, use_perf) for name in events]

    def stop_counting(self) -> None:
        while self._tallies:
            self._tallies.pop().close()

    def event_counts(self) -> Sequence[Count]:
        return [tally.count() for tally in self._tallies]

    def mark_counts(self) -> None:
        for tally in self._tallies:
            tally.mark()
