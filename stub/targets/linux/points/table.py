"""The points that are wanted in one address space, and which of them have triggers.

Nothing here changes the process: that is the installer's job. gdb takes every point out at each
stop and puts it back at each resume. So removal only marks a record, which stays *placed* until
threads are about to run, and putting it back before then costs nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from mmap import PROT_EXEC

from stub.diagnostics import notify, points_log
from stub.targets import TargetError
from stub.targets.api.requests import Point, PointKind, Script
from stub.targets.arch.triggers import Trigger
from stub.targets.bytecode.decode import decode
from stub.targets.linux.options import Options
from stub.targets.linux.points.allocation import TriggerAllocator
from stub.targets.linux.points.code.pads import Built
from stub.targets.linux.points.record import Location, Mechanism, Record, Service, locate
from stub.targets.linux.tracee import AddressSpace
from stub.targets.spans import holding

MAX_POINTS = 200_000
# So many records of removed points are kept, since gdb sets some again and again.
_REMEMBERED = 4096
# A trigger leaves the code untouched, so it gives way to a pad only after so many false tests.
_HOT = 100
_FEW_THREADS, _MANY_BREAKPOINTS = 64, 32
_MANY = "it is one of many breakpoints"
_HOOK = "gdb's own, in the loader or libc"
_GDB_VALUE_LIMIT = 1 << 16


class PointTable:
    def __init__(self, space: AddressSpace, options: Options) -> None:
        self._space = space
        self.allocator = TriggerAllocator(space.arch.triggers, options, self._to_software)
        self.records: dict[Point, Record] = {}  # These are the client's, placed or not.
        # These hold the placed records, by what they are and by what serves them.
        self._placed: set[Record] = set()
        self.breakpoints: dict[int, list[Record]] = {}
        self.watches: dict[Record, None] = {}
        self.in_software: dict[Record, None] = {}
        self._conditional: dict[Record, None] = {}
        self.removed: set[Record] = set()
        # What every thread is to be armed with, as of the latest `commit`.
        self.triggers: tuple[Trigger, ...] = ()
        self.changed = False
        # These have been unplaced or refused since the program last ran freely.
        self._lately_gone: set[Record] = set()
        self._births = 0
        # Some code has been changed, besides gdb's hooks, and the program may have copied it.
        self.has_had_traps = False

    def insert(self, point: Point, script: Script, is_hook: Callable[[int], bool]) -> bool:
        """Return whether running threads must be stopped for the point to take effect."""
        record = self.records.get(point) or self.records.setdefault(point, Record(point))
        is_placed = record in self._placed
        if is_placed and script == record.script:
            record.inserted = True
            self.removed.discard(record)
            return False
        try:
            for code in script.conditions + script.commands:
                decode(code)
            if not is_placed:
                record.location = self._locate(record, is_hook)
        except TargetError as error:
            self._refuse(record, str(error))
            raise
        record.script = script
        self.place(record)
        return True

    def is_placed(self, point: Point) -> bool:
        return self.records.get(point) in self._placed

    def _locate(self, record: Record, is_hook: Callable[[int], bool]) -> Location:
        if len(self._placed) >= MAX_POINTS:
            raise TargetError(f"a process can have at most {MAX_POINTS} points")
        location, (kind, address, length) = locate(self._space, record.point), record.point
        is_new = record.service.mechanism is Mechanism.NONE
        if kind.is_watch:
            record.remember_value(self._space.read(address, length))
            if is_new and length > _GDB_VALUE_LIMIT:
                notify(
                    f"watching {length} bytes at {address:#x}: above 64 KiB gdb ignores the stop"
                    " unless you first say 'set max-value-size unlimited'"
                )
        asks = is_new and kind is PointKind.BREAK
        return location._replace(hook=is_hook(address) if asks else record.location.hook)

    def _refuse(self, record: Record, reason: str) -> None:
        if record.service.reason != reason:
            notify(f"cannot insert {record.point.describe()}: {reason}")
        self.withdraw(record)
        record.service = record.service._replace(mechanism=Mechanism.NONE, reason=reason)
        self._lately_gone.add(record)
        self._forget_old_records()

    def inherit(self, parent: "PointTable") -> None:
        """gdb takes a forked child to have its parent's points."""
        self.has_had_traps = parent.has_had_traps
        for original in parent.records.values():
            if original.inserted:
                record = self.records[original.point] = original.for_child()
                self.place(record)

    def withdraw(self, record: Record) -> None:
        if record.inserted:
            record.inserted = False
            self.removed.add(record)

    def withdraw_all(self) -> None:
        for record in self._placed:
            self.withdraw(record)

    def withdraw_unloaded(self) -> None:
        """gdb does not remove the breakpoints of a library that has been unloaded."""
        for record in self._placed:
            if record.location.in_file and not record.location.hook:
                region = holding(self._space.regions(), record.point.address)
                # Code with no file may be the same, which the program has moved to huge pages.
                if region is None or not (region.path or region.protection & PROT_EXEC):
                    self.withdraw(record)

    def inserted_at(self, address: int) -> list[Record]:
        return [record for record in self.breakpoints.get(address, ()) if record.inserted]

    def has_client_breakpoint(self, address: int) -> bool:
        return any(not record.own for record in self.inserted_at(address))

    def note_miss(self, record: Record) -> None:
        record.misses += 1
        self.changed = self.changed or record.misses == _HOT

    def drop_removed(self, keep_break_triggers: bool) -> None:
        """Unplace what has not come back.

        When gdb steps over a breakpoint it will put that back at once. If a thread can be told to
        pass a trigger, it is cheaper to keep that one than to set it again.
        """
        for record in list(self.removed):
            is_break_trigger = record.service.triggers and not record.point.kind.is_watch
            if not (keep_break_triggers and is_break_trigger):
                self._unplace(record)

    def note_free_run(self) -> None:
        """gdb has put back every point that the user still wants."""
        self._lately_gone.clear()

    def listed(self) -> Iterator[Record]:
        return (r for r in self.records.values() if r in self._placed or r in self._lately_gone)

    def use_options(self, options: Options) -> None:
        """Serve every point afresh."""
        for record in self._placed:
            self._to_software(record, "")
        self.allocator.use_options(options)
        for record in sorted(self._placed, key=lambda record: -record.need):
            self._serve(record)

    def wanting_pads(self) -> Iterator[Record]:
        return (r for r in self._conditional if not r.service.triggers or r.misses >= _HOT)

    def note_pad(self, record: Record, pad: Built | None, why_none: str = "") -> None:
        if pad and record.service.triggers:
            self._to_software(record, "its condition is tested often")
        record.service = record.service._replace(pad=pad, why_no_pad=why_none)

    def commit(self) -> None:
        """Offer the triggers that have come free to the points that have neither one nor a pad."""
        for owners in list(self.allocator.owners.values()):
            for record in list(filter(self._is_one_of_many, owners)):
                self._to_software(record, _MANY)
        for record in sorted(self.in_software, key=lambda record: -record.need):
            if not record.service.pad:
                self._take_triggers(record, by_force=False)
        self._review_hook()
        self.triggers = tuple(self.allocator.owners)
        points_log.debug("triggers %s; %d other points", self.triggers, len(self.in_software))
        self._forget_old_records()
        self.changed = False

    def _is_one_of_many(self, record: Record) -> bool:
        """Among many traps a few triggers spare nothing, and each slows every context switch."""
        is_plain = record.can_be_trap and record.location.in_file and not record.location.hook
        return is_plain and len(self.breakpoints) > _MANY_BREAKPOINTS

    def _review_hook(self) -> None:
        """gdb's first hook gets a spare perf trigger, which unlike a trap forces no SIGTRAP.

        A first trigger slows every context switch, and each trigger the birth of every thread. So
        the hook has one only beside others, and only in a program that makes few threads. It needs
        none beside a watchpoint, for which we see the calls that set SIGTRAP's action and mask.
        """
        owners = [each for owners in self.allocator.owners.values() for each in owners]
        holder = next((each for each in owners if each.location.hook), None)
        is_spare = all(each.location.hook or each.service.pad for each in self.in_software)
        is_cheap = self._births < _FEW_THREADS and len(owners) > bool(holder)
        if self.watches or not (is_spare and is_cheap and self.allocator.uses_perf()):
            if holder:
                self._to_software(holder, _HOOK)
        elif not holder and (hook := next((r for r in self.in_software if r.location.hook), None)):
            self._give_triggers(hook, self.allocator.take(hook, by_force=False), _HOOK)

    def note_birth(self) -> None:
        self._births += 1
        self.changed = self.changed or self._births == _FEW_THREADS

    def note_layout(self, mechanisms: Mapping[Record, Mechanism]) -> None:
        for record, mechanism in mechanisms.items():
            if mechanism is not Mechanism.GUARD and not record.location.hook:
                self.has_had_traps = True
            if mechanism is not record.service.mechanism or record.service.why_stepped:
                record.service = record.service._replace(mechanism=mechanism, why_stepped="")

    def note_stepped(self, record: Record, reason: str) -> None:
        record.service = record.service._replace(why_stepped=reason)

    def note_reason(self, record: Record, reason: str) -> None:
        record.service = record.service._replace(reason=reason)

    def place(self, record: Record) -> None:
        """Place a record, which may be trapline's own, or take note of its new script."""
        record.inserted = True
        self.removed.discard(record)
        self.changed = True
        self._conditional.pop(record, None)
        if record.wants_pad:
            self._conditional[record] = None
        if record in self._placed:
            self.note_pad(record, None)
            return
        self._placed.add(record)
        if not record.location.in_file:
            self._space.note_new_point()
        if record.point.kind.is_watch:
            self.watches[record] = None
        else:
            self.breakpoints.setdefault(record.point.address, []).append(record)
        self._serve(record)

    def _serve(self, record: Record) -> None:
        if record.location.hook:
            self._to_software(record, _HOOK)
        elif not self._take_triggers(record, by_force=True):
            self._to_software(record, self.allocator.why_none_for(record.point))

    def _unplace(self, record: Record) -> None:
        self.removed.remove(record)
        self._placed.remove(record)
        self._lately_gone.add(record)
        self.changed = True
        self.allocator.release(record, record.service.triggers)
        record.service = record.service._replace(triggers=(), pad=None)
        record.remember_value(b"")
        for index in (self._conditional, self.in_software, self.watches):
            index.pop(record, None)
        if not record.point.kind.is_watch:
            self.breakpoints[record.point.address].remove(record)
            if not self.breakpoints[record.point.address]:
                del self.breakpoints[record.point.address]

    def _take_triggers(self, record: Record, by_force: bool) -> bool:
        if record.location.hook or record.agent or self._is_one_of_many(record):
            return False
        triggers = self.allocator.take(record, by_force)
        self._give_triggers(record, triggers, "a hardware trigger was free")
        return bool(triggers)

    def _give_triggers(self, record: Record, triggers: tuple[Trigger, ...], reason: str) -> None:
        if triggers:
            self.in_software.pop(record, None)
            why_no_pad = record.service.why_no_pad if record.misses >= _HOT else ""
            record.service = Service(Mechanism.TRIGGER, reason, triggers, None, why_no_pad)

    def _to_software(self, record: Record, reason: str) -> None:
        self.allocator.release(record, record.service.triggers)
        self.in_software[record] = None
        reason = _HOOK if record.location.hook else reason
        record.service = Service(Mechanism.TRAP if record.can_be_trap else Mechanism.GUARD, reason)
        self.changed = True

    def _forget_old_records(self) -> None:
        if len(self.records) - len(self._placed) > 2 * _REMEMBERED:
            idle = [record for record in self.records.values() if record not in self._placed]
            for record in idle[:-_REMEMBERED]:
                del self.records[record.point]
            self._lately_gone.intersection_update(self.records.values())
