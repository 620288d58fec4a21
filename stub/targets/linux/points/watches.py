"""Which watchpoints an access, a trigger or a system call has hit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stub.targets.api.requests import PointKind
from stub.targets.arch.instructions import LOOKBACK, Access
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.points.record import Record
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.tracee import AddressSpace, Tracee
from stub.targets.spans import common, span


class Hit(NamedTuple):
    record: Record
    address: int


def _concerns(kind: PointKind, reads: bool, writes: bool) -> bool:
    return {PointKind.WRITE: writes, PointKind.READ: reads}.get(kind, True)


class Watches:
    def __init__(self, space: AddressSpace, table: PointTable) -> None:
        self._space = space
        self._table = table

    def touching(self, addresses: range) -> list[Record]:
        start, stop = addresses.start, addresses.stop
        return [r for r in self._table.watches if start - r.point.length < r.point.address < stop]

    def have_changed(self, addresses: range) -> bool:
        return any(r.has_changed(self._space.read, addresses) for r in self.touching(addresses))

    def would_hit(self, access: Access, data: bytes) -> bool:
        """Whether an access could stop the thread. If it writes, it writes `data`."""
        touched = span(access.address, access.length)
        for record in self.touching(touched):
            part = common(touched, record.span)
            new = data[part.start - touched.start : part.stop - touched.start]
            changes = access.writes and new != self._space.read(part.start, len(part))
            if record.service.triggers or _concerns(record.point.kind, access.reads, changes):
                return True
        return False

    def changes(self, spans: Sequence[range], among: Iterable[Record] | None = None) -> list[Hit]:
        """Find the hits of a writer that cannot be seen at work, such as the kernel."""
        hits = []
        for record in self._table.watches if among is None else among:
            found = [record.take_change(self._space.read, addresses) for addresses in spans]
            changed = [address for address in found if address is not None]
            if changed and record.point.kind is not PointKind.READ:
                hits.append(Hit(record, changed[0]))
        return hits

    def after(self, accesses: Sequence[Access]) -> list[Hit]:
        """Find the hits, among guarded watchpoints, of an instruction that has just run."""
        hits = []
        for address, length, reads, writes in accesses:
            touched = span(address, length)
            for record in self.touching(touched):
                if record.service.triggers:
                    continue
                # gdb ignores a write that changes nothing, after reading the whole value again.
                changed = writes and record.take_change(self._space.read, touched) is not None
                if _concerns(record.point.kind, reads, changed):
                    hits.append(Hit(record, max(address, record.point.address)))
        return hits

    def before(self, accesses: Sequence[Access]) -> list[Hit]:
        """Find the hits of an instruction that is about to run, if gdb expects them so early."""
        if not self._space.arch.triggers.stops_before_access:
            return []
        return [
            Hit(record, max(address, record.point.address))
            for address, length, reads, writes in accesses
            for record in self.touching(span(address, length))
            if _concerns(record.point.kind, reads, writes)
        ]

    def of_trigger(self, tracee: Tracee, trigger: Trigger) -> list[Hit]:
        owners = self._table.allocator.owners.get(trigger, ())
        if self._space.arch.triggers.stops_before_access:
            return [Hit(record, trigger.address) for record in owners]
        hits, watched = [], span(trigger.address, trigger.length)
        for record in owners:
            changed = record.take_change(self._space.read, watched) is not None
            if record.point.kind is not PointKind.READ or self._has_read(tracee, watched, changed):
                hits.append(Hit(record, trigger.address))
        return hits

    def _has_read(self, tracee: Tracee, watched: range, changed: bool) -> bool:
        """A trigger for reads fires for writes too, so look at the instruction that has run."""
        read, pc = tracee.read, tracee.registers.pc
        code = read(pc - LOOKBACK, LOOKBACK) or read(pc - pc % LOOKBACK, pc % LOOKBACK)
        write = tracee.arch.instructions.past_write(code, pc, tracee.registers.get_named, watched)
        return write.reads if write else not changed or len(self._space.threads) > 1
