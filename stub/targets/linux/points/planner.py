"""One address space's points. Each gets a trigger or a pad if it can; the layout serves the rest.

gdb takes every point out at each stop and puts it back at each resume. So removal only marks a
record, and what has not come back by the time threads run is taken out then.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from stub.diagnostics import points_log, warn
from stub.targets import TargetError
from stub.targets.api.requests import Point, Script
from stub.targets.arch.pads import NoPad
from stub.targets.arch.triggers import Trigger
from stub.targets.bytecode.decode import decode
from stub.targets.linux.points import admission
from stub.targets.linux.points.pads import Built, NotYet
from stub.targets.linux.points.records import Record
from stub.targets.linux.points.sharing import TriggerShare, need
from stub.targets.spans import allows, common, holding, pages, span

if TYPE_CHECKING:
    from stub.targets.linux.process import LinuxProcess
    from stub.targets.linux.space import AddressSpace

MAX_POINTS = 200_000
_REMEMBERED = 4096  # records of removed points, beyond which the oldest go
# A trigger leaves the code untouched, so it gives way to a pad only after so many false tests.
_HOT = 100


class Planner:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.share = TriggerShare(space.arch.triggers, space.options, self._to_software)
        self.records: dict[Point, Record] = {}  # the client's
        # Placed records, by what they are and by what serves them.
        self.breakpoints: dict[int, list[Record]] = {}
        self.watches: dict[Record, None] = {}
        self.in_software: dict[Record, None] = {}
        self.triggers: tuple[Trigger, ...] = ()
        self._conditional: dict[Record, None] = {}
        self._removed: set[Record] = set()
        self._placed = 0
        self._changed = False

    def insert(self, process: LinuxProcess, point: Point, script: Script) -> bool:
        """Return whether running threads must be stopped for the point to take effect."""
        record = self.records.get(point) or self.records.setdefault(point, Record(point))
        news = not record.placed or script != record.script
        if news:
            self._admit(process, record, script)
        record.inserted = True
        self._removed.discard(record)
        if not record.placed:
            self._place(record)
        return news

    def _admit(self, process: LinuxProcess, record: Record, script: Script) -> None:
        try:
            for code in script.conditions + script.commands:
                decode(code)
            if not record.placed:
                if self._placed >= MAX_POINTS:
                    raise TargetError(f"a process can have at most {MAX_POINTS} points")
                admission.examine(process, record)
        except TargetError as error:
            if record.reason != str(error):
                warn(f"cannot insert {record.point.describe()}: {error}")
            self.withdraw(record)
            record.mechanism, record.reason = "none", str(error)
            self._forget_old_records()
            raise
        record.script, record.pad, self._changed = script, None, True
        if record.placed:
            self._index_conditions(record)

    def add_own(self, record: Record) -> None:
        """Place a breakpoint that trapline needs for itself."""
        record.own = record.inserted = True
        record.shared = self._space.is_shared_code(record.point.address)
        self._place(record)

    def remove(self, point: Point) -> None:
        if record := self.records.get(point):
            self.withdraw(record)

    def withdraw(self, record: Record) -> None:
        if record.inserted:
            record.inserted = False
            self._removed.add(record)

    def withdraw_all(self) -> None:
        for record in [*self.watches, *(r for rs in self.breakpoints.values() for r in rs)]:
            self.withdraw(record)

    def note_miss(self, record: Record) -> None:
        record.misses += 1
        self._changed |= record.misses == _HOT

    def commit(self, review: bool, for_one_step: bool) -> bool:
        """Before threads run: settle the plan. Return whether it may differ from the last."""
        for record in list(self._removed):
            # gdb is stepping over it, and will put it back. A trigger can be passed as it is.
            if not (for_one_step and record.triggers and not record.point.kind.is_watch):
                self._removed.remove(record)
                self._unplace(record)
        if not (self._changed or review):
            return False
        postponed = [record for record in self._conditional if not self._consider_pad(record)]
        for record in sorted(self.in_software, key=need, reverse=True):
            if not record.pad:
                self._take_triggers(record, by_force=False)
        self.triggers = tuple(self.share.owners)
        points_log.debug("triggers %s; %d other points", self.triggers, len(self.in_software))
        self._forget_old_records()
        self._changed = bool(postponed)
        return True

    def inherit(self, parent: Planner) -> None:
        """gdb takes a forked child to have its parent's points."""
        for original in parent.records.values():
            if original.inserted:
                record = original.for_child()
                self.records[record.point] = record
                self._place(record)

    def drop_unloaded(self) -> None:
        """gdb does not remove the breakpoints of a library that has been unloaded."""
        suspects = [r for rs in self.breakpoints.values() for r in rs if r.in_file and not r.hook]
        for record in suspects:
            region = holding(self._space.regions(), record.point.address)
            if region is None or not region.path:
                self.withdraw(record)

    def has_software_point_in(self, addresses: range) -> bool:
        return any(common(pages(record.span), addresses) for record in self.in_software)

    def _forget_old_records(self) -> None:
        if len(self.records) - self._placed > 2 * _REMEMBERED:
            idle = [record for record in self.records.values() if not record.placed]
            for record in idle[:-_REMEMBERED]:
                del self.records[record.point]

    def _place(self, record: Record) -> None:
        record.placed = True
        self._placed += 1
        if record.point.kind.is_watch:
            self.watches[record] = None
        else:
            self.breakpoints.setdefault(record.point.address, []).append(record)
        self._index_conditions(record)
        if not self._take_triggers(record, by_force=True):
            self._to_software(record, self.share.why_none_for(record))

    def _index_conditions(self, record: Record) -> None:
        self._conditional.pop(record, None)
        if record.placed and record.wants_pad:
            self._conditional[record] = None

    def _unplace(self, record: Record) -> None:
        record.placed, record.pad, record.value = False, None, bytearray()
        self._placed -= 1
        self._changed = True
        self.share.give_up(record)
        self._index_conditions(record)
        self.in_software.pop(record, None)
        if record.point.kind.is_watch:
            del self.watches[record]
        else:
            self.breakpoints[record.point.address].remove(record)
            if not self.breakpoints[record.point.address]:
                del self.breakpoints[record.point.address]

    def _take_triggers(self, record: Record, by_force: bool) -> bool:
        if not self.share.take(record, by_force):
            return False
        self.in_software.pop(record, None)
        record.mechanism, record.reason = "trigger", "a hardware trigger was free"
        self._changed = True
        return True

    def _to_software(self, record: Record, reason: str) -> None:
        self.share.give_up(record)
        self.in_software[record] = None
        record.mechanism, record.reason = "trap" if record.can_be_trap else "guard", reason
        self._changed = True

    def _consider_pad(self, record: Record) -> bool:
        """Return False if that must be tried again at the next stop."""
        record.pad, record.no_pad = None, ""
        if record.triggers and record.misses < _HOT:
            return True
        try:
            record.pad = self._pad_for(record)
        except NoPad as refusal:
            record.no_pad = str(refusal)
            return not isinstance(refusal, NotYet)
        if record.triggers:
            self._to_software(record, "its condition is tested often")
        return True

    def _pad_for(self, record: Record) -> Built:
        space, address = self._space, record.point.address
        if not space.options.pads:
            raise NoPad("pads are disabled")
        built = space.pads.pad(address, record.recipe())
        covered = span(address, len(built.replaces))
        if sum(len(self.breakpoints.get(each, ())) for each in covered) > 1:
            raise NoPad("another breakpoint lies in the bytes that a jump would cover")
        region = holding(space.regions_around_code(address), address)
        if region is None or not allows([region], covered):
            raise NoPad("the mapping ends within the bytes that a jump would cover")
        return built
