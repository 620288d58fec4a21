"""Which watchpoints an access, a trigger or a system call has hit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import ne
from typing import TYPE_CHECKING, NamedTuple

from stub.targets.api.requests import PointKind
from stub.targets.arch.instructions import LOOKBACK, Access
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.points.records import Record
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import common, span

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace


class Hit(NamedTuple):
    record: Record
    address: int


def _then_and_now(space: AddressSpace, record: Record, part: range) -> tuple[bytearray, bytes]:
    now = space.read(part.start, len(part))
    offset = part.start - record.point.address
    return record.value[offset : offset + len(now)], now


def has_changed(space: AddressSpace, addresses: range) -> bool:
    parts = ((record, common(addresses, record.span)) for record in touching(space, addresses))
    return any(ne(*_then_and_now(space, record, part)) for record, part in parts)


def _first_change(space: AddressSpace, record: Record, addresses: range) -> int | None:
    """Bring the record's copy of these bytes up to date, and say where it was not."""
    part = common(addresses, record.span)
    if not part:
        return None
    before, now = _then_and_now(space, record, part)
    if before == now:
        return None
    offset = part.start - record.point.address
    record.value += bytes(max(0, offset - len(record.value)))
    record.value[offset : offset + len(now)] = now
    difference = int.from_bytes(before, "little") ^ int.from_bytes(now, "little")
    return part.start + max(0, (difference & -difference).bit_length() - 1) // 8


def touching(space: AddressSpace, addresses: range) -> list[Record]:
    start, stop = addresses.start, addresses.stop
    return [r for r in space.planner.watches if start - r.point.length < r.point.address < stop]


def changes(space: AddressSpace, records: Iterable[Record], spans: Sequence[range]) -> list[Hit]:
    """The hits of a writer that cannot be seen at work, such as the kernel."""
    hits = []
    for record in records:
        changed = [a for s in spans if (a := _first_change(space, record, s)) is not None]
        if changed and record.point.kind is not PointKind.READ:
            hits.append(Hit(record, changed[0]))
    return hits


def of_accesses(space: AddressSpace, accesses: Sequence[Access]) -> list[Hit]:
    """The hits, among guarded watchpoints, of an instruction that has just run."""
    hits = []
    for access in accesses:
        touched = span(access.address, access.length)
        for record in touching(space, touched):
            if record.triggers:
                continue
            changed = access.writes and _first_change(space, record, touched) is not None
            kind = record.point.kind
            # gdb ignores a write that changes nothing, after reading the whole value again.
            if (changed, access.reads, True)[kind - PointKind.WRITE]:
                hits.append(Hit(record, max(access.address, record.point.address)))
    return hits


def ahead(space: AddressSpace, accesses: Sequence[Access]) -> list[Hit]:
    """The hits of an instruction that is about to run, for CPUs where gdb expects them then."""
    return [
        Hit(record, max(access.address, record.point.address))
        for access in accesses
        for record in touching(space, span(access.address, access.length))
        if (access.writes, access.reads, True)[record.point.kind - PointKind.WRITE]
    ]


def of_trigger(thread: LinuxThread, trigger: Trigger) -> list[Hit]:
    hits = []
    space, watched = thread.process.space, span(trigger.address, trigger.length)
    owners = space.planner.share.owners.get(trigger, ())
    if space.arch.triggers.stops_before_access:
        return [Hit(record, trigger.address) for record in owners]
    for record in owners:
        changed = _first_change(space, record, watched) is not None
        if record.point.kind is not PointKind.READ or _has_read(thread, watched, changed):
            hits.append(Hit(record, trigger.address))
    return hits


def _has_read(thread: LinuxThread, watched: range, changed: bool) -> bool:
    """A trigger for reads fires for writes too, so look at the instruction that has just run."""
    space, pc = thread.process.space, thread.pc
    code = space.read(pc - LOOKBACK, LOOKBACK) or space.read(pc - pc % LOOKBACK, pc % LOOKBACK)
    write = space.arch.instructions.past_write(code, pc, thread.get_named, watched)
    if write:
        return write.reads
    return not changed or len(space.threads) > 1
