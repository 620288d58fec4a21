"""Shares out one address space's hardware triggers. The layout serves the other points."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from stub.diagnostics import points_log, warn
from stub.targets import Process, TargetError
from stub.targets.arch.triggers import Pool, Trigger, TriggerKind
from stub.targets.bytecode.decode import decode
from stub.targets.linux.points import triggers
from stub.targets.linux.points.records import Record
from stub.targets.linux.ptrace import PtraceFailed
from stub.targets.linux.thread import LinuxThread
from stub.targets.loader.hooks import is_debugger_hook
from stub.targets.requests import Point, PointKind, Script
from stub.targets.spans import common, holding, pages

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace

K = TypeVar("K")

MAX_POINTS = 200_000
MAX_WATCH_LENGTH = 1 << 30
_GDB_VALUE_LIMIT = 1 << 16
_REMEMBERED = 4096  # records of removed points, beyond which the oldest go

_WATCH_TRIGGERS = {
    PointKind.WRITE: TriggerKind.WRITE,
    PointKind.READ: TriggerKind.ACCESS,
    PointKind.ACCESS: TriggerKind.ACCESS,
}


class Planner:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._capacity = triggers.capacity(space.arch.triggers, space.options)
        self.records: dict[Point, Record] = {}
        # Placed records, by what they are and by what serves them.
        self.breakpoints: dict[int, list[Record]] = {}
        self.watches: dict[Record, None] = {}
        self.owners: dict[Trigger, list[Record]] = {}
        self.in_software: dict[Record, None] = {}
        self.triggers: tuple[Trigger, ...] = ()
        self._removed: set[Record] = set()
        self._inserted = 0
        self._changed = False

    def insert(self, process: Process, point: Point, script: Script) -> bool:
        """Return whether running threads must be stopped for the point to take effect."""
        record = self.records.get(point) or self.records.setdefault(point, Record(point))
        fresh = not record.placed
        try:
            for code in script.conditions + script.commands:
                decode(code)
            if fresh:
                self._examine(process, record)
        except TargetError as error:
            self._refuse(record, str(error))
            raise
        record.script = script
        self._inserted += not record.inserted
        record.inserted = True
        self._removed.discard(record)
        if fresh:
            self._place(record)
        return fresh

    def remove(self, point: Point) -> None:
        record = self.records.get(point)
        if record and record.inserted:
            record.inserted = False
            self._inserted -= 1
            self._removed.add(record)

    def commit(self) -> bool:
        """Before threads run: take out what has not come back. Return whether anything changed."""
        while self._removed:
            self._unplace(self._removed.pop())
        if not self._changed:
            return False
        for record in sorted(self.in_software, key=_need, reverse=True):
            pool = self._pool_of(record)
            if len(self._taken(pool)) < self._capacity[pool]:
                self._take_triggers(record, evict=False)
        self.triggers = tuple(self.owners)
        points_log.debug("triggers %s; %d other points", self.triggers, len(self.in_software))
        self._forget_old_records()
        self._changed = False
        return True

    def inherit(self, parent: Planner) -> None:
        """gdb takes a forked child to have its parent's points."""
        for original in parent.records.values():
            if original.inserted:
                record = replace(original, triggers=(), hits=0, value=original.value[:])
                self.records[record.point] = record
                self._inserted += 1
                self._place(record)

    def drop_unloaded(self) -> None:
        """gdb does not remove the breakpoints of a library that has been unloaded."""
        suspects = [r for rs in self.breakpoints.values() for r in rs if r.in_file and not r.hook]
        for record in suspects:
            region = holding(self._space.regions(), record.point.address)
            if region is None or not region.path:
                self.remove(record.point)

    def has_software_point_in(self, addresses: range) -> bool:
        return any(common(pages(record.span), addresses) for record in self.in_software)

    def arm(self, thread: LinuxThread) -> bool:
        """Give a stopped thread the triggers. If they do not fit, plan for fewer and say so."""
        try:
            triggers.arm(thread, self.triggers, self._space.options.perf)
        except PtraceFailed as error:
            if not self.triggers:
                raise
            loser = min(self._trigger_holders(), key=_need)
            pool = self._pool_of(loser)
            self._capacity[pool] = len(self._taken(pool)) - 1
            self._to_software(loser, f"the kernel refused a trigger: {error}")
            return False
        return True

    def _examine(self, process: Process, record: Record) -> None:
        kind, address, length = record.point
        if self._inserted >= MAX_POINTS:
            raise TargetError(f"a process can have at most {MAX_POINTS} points")
        if address + length > self._space.arch.user_limit:
            raise TargetError(f"{address:#x} is not in the program's address space")
        if kind.is_watch:
            self._examine_watch(record)
            return
        if kind is PointKind.BREAK and not self._space.memory.read(address, 1):
            raise TargetError(f"no readable memory at {address:#x}")
        regions = self._space.regions_around_code(address)
        region = holding(regions, address)
        record.shared = region is not None and region.shared
        record.in_file = bool(
            region and region.path.startswith(b"/") and region.protection & mmap.PROT_EXEC
        )
        if record.mechanism == "none":
            record.hook = kind is PointKind.BREAK and is_debugger_hook(process, address, regions)

    def _examine_watch(self, record: Record) -> None:
        _, address, length = record.point
        if not 0 < length <= MAX_WATCH_LENGTH:
            raise TargetError(f"a watchpoint must cover from 1 to {MAX_WATCH_LENGTH} bytes")
        if length > _GDB_VALUE_LIMIT and record.mechanism == "none":
            warn(
                f"watching {length} bytes at {address:#x}: above 64 KiB gdb ignores the stop"
                " unless you first say 'set max-value-size unlimited'"
            )
        record.value = bytearray(self._space.read(address, length))

    def _refuse(self, record: Record, reason: str) -> None:
        if record.reason != reason:
            warn(f"cannot insert {record.point.describe()}: {reason}")
        self.remove(record.point)
        record.mechanism, record.reason = "none", reason
        self._forget_old_records()

    def _forget_old_records(self) -> None:
        if len(self.records) - self._inserted > 2 * _REMEMBERED:
            idle = [record for record in self.records.values() if not record.placed]
            for record in idle[:-_REMEMBERED]:
                del self.records[record.point]

    def _place(self, record: Record) -> None:
        record.placed = True
        if record.point.kind.is_watch:
            self.watches[record] = None
        else:
            self.breakpoints.setdefault(record.point.address, []).append(record)
        if not self._take_triggers(record, evict=True):
            self._to_software(record, self._why_no_trigger(record))

    def _unplace(self, record: Record) -> None:
        record.placed = False
        record.value = bytearray()
        self._give_up_triggers(record)
        self.in_software.pop(record, None)
        self.watches.pop(record, None)
        if not record.point.kind.is_watch:
            _discard(self.breakpoints, record.point.address, record)

    def _triggers_for(self, record: Record) -> list[Trigger] | None:
        kind, address, length = record.point
        if kind.is_watch:
            return self._space.arch.triggers.cover(_WATCH_TRIGGERS[kind], address, length)
        return None if record.hook else [Trigger(TriggerKind.EXECUTE, address, 1)]

    def _pool_of(self, record: Record) -> Pool:
        kind = _WATCH_TRIGGERS.get(record.point.kind, TriggerKind.EXECUTE)
        return self._space.arch.triggers.pool(kind)

    def _taken(self, pool: Pool) -> list[Trigger]:
        return [trigger for trigger in self.owners if trigger.kind in pool.kinds]

    def _why_no_trigger(self, record: Record) -> str:
        if record.hook:
            return "gdb's own, in the loader or libc"
        if not self._space.options.hardware:
            return "hardware triggers are disabled"
        if not self._capacity[self._pool_of(record)]:
            return "no hardware triggers are available"
        if self._triggers_for(record) is None:
            return "too large for the hardware triggers"
        return "too few hardware triggers are free"

    def _take_triggers(self, record: Record, evict: bool) -> bool:
        wanted = self._triggers_for(record)
        if wanted is None:
            return False
        pool = self._pool_of(record)
        shortfall = len({*self._taken(pool), *wanted}) - self._capacity[pool]
        if shortfall > 0:
            spare = self._spare_triggers(record, wanted) if evict else []
            if len(spare) < shortfall:
                return False
            for trigger in spare[:shortfall]:
                for loser in list(self.owners.get(trigger, ())):
                    self._to_software(loser, "a needier point took its trigger")
        for trigger in wanted:
            self.owners.setdefault(trigger, []).append(record)
        self.in_software.pop(record, None)
        record.triggers = tuple(wanted)
        record.mechanism, record.reason = "trigger", "a hardware trigger was free"
        self._changed = True
        return True

    def _spare_triggers(self, record: Record, wanted: list[Trigger]) -> list[Trigger]:
        """Triggers whose owners need them less than this record does, least needed first."""
        taken = self._taken(self._pool_of(record))
        needs = {t: max(map(_need, self.owners[t])) for t in taken if t not in wanted}
        return sorted((t for t in needs if needs[t] < _need(record)), key=needs.__getitem__)

    def _trigger_holders(self) -> Iterator[Record]:
        return (record for owners in self.owners.values() for record in owners)

    def _give_up_triggers(self, record: Record) -> None:
        for trigger in record.triggers:
            _discard(self.owners, trigger, record)
        record.triggers = ()
        self._changed = True

    def _to_software(self, record: Record, reason: str) -> None:
        self._give_up_triggers(record)
        self.in_software[record] = None
        trappable = record.point.kind is PointKind.BREAK and not record.shared
        record.mechanism, record.reason = "trap" if trappable else "guard", reason


def _need(record: Record) -> int:
    """How badly a point needs a trigger. A trap is as fast as one, and a guard is not."""
    if not record.inserted:
        return 0
    return 1 if record.point.kind is PointKind.BREAK and not record.shared else 2


def _discard(index: dict[K, list[Record]], key: K, record: Record) -> None:
    index[key].remove(record)
    if not index[key]:
        del index[key]
