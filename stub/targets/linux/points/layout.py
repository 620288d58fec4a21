"""Which traps, jumps and page guards serve the points that have no trigger. A pure calculation."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import pairwise
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE
from operator import attrgetter
from typing import NamedTuple

from stub.targets.api.requests import PointKind
from stub.targets.arch.pads import Pad
from stub.targets.formats.maps import Region
from stub.targets.linux.points.records import Record
from stub.targets.spans import allows, common, holding, overlapping, pages

_PATH, _SHARED = attrgetter("path"), attrgetter("shared")
EVERY_RIGHT = PROT_READ | PROT_WRITE | PROT_EXEC

# No CPU has pages that can be written or run but not read.
_DENIED = {
    PointKind.BREAK: PROT_EXEC,
    PointKind.HARDWARE_BREAK: PROT_EXEC,
    PointKind.WRITE: PROT_WRITE,
    PointKind.READ: EVERY_RIGHT,
    PointKind.ACCESS: EVERY_RIGHT,
}


class Guard(NamedTuple):
    """Pages that the program has given `protection`, less the `denied` rights while closed."""

    start: int
    end: int
    protection: int
    denied: int


class Patch(NamedTuple):
    """Code of ours over the program's, which depends on the program's bytes up to `end`."""

    start: int
    end: int
    code: bytes
    # For a jump: where it leads, and the program's bytes that the pad was made from.
    pad: Pad | None = None
    replaces: bytes = b""


class Layout(NamedTuple):
    # Both sorted and disjoint.
    patches: tuple[Patch, ...] = ()
    guards: tuple[Guard, ...] = ()
    # Some point lies in memory that is not mapped yet.
    incomplete: bool = False


def lay_out(
    records: Iterable[Record],
    regions: Callable[[], Sequence[Region]],
    trap: bytes,
    unwritable: Container[int],
    follow_rewrites: bool,
) -> Layout:
    """Also set each record's mechanism. `regions` is called only if a point depends on them."""
    patches: dict[int, Patch] = {}
    demands: list[tuple[range, int]] = []
    incomplete = False
    shared: dict[Region | None, bool] = {None: False}
    for record in records:
        kind, address, _ = record.point
        patchable = kind is PointKind.BREAK and address not in unwritable
        if patchable and (not record.may_be_rewritten or not (follow_rewrites or record.shared)):
            patches[address] = _patch(record, trap)
            continue
        region = holding(regions(), address)
        within = region is not None and record.span.stop <= region.end
        incomplete |= not (within or allows(regions(), record.span))
        if region and region not in shared:
            shared[region] = is_shared(region, regions())
        if patchable and not shared[region]:
            patch = _patch(record, trap)
            if region and region.protection & PROT_EXEC:
                patches[address] = patch
                if region.protection & PROT_WRITE:
                    demands.append((pages(record.span), PROT_WRITE))
        else:
            record.mechanism = "guard"
            demands.append((pages(record.span), _DENIED[kind]))
    guards = _guards(demands, regions()) if demands else ()
    return Layout(tuple(patches[a] for a in sorted(patches)), tuple(guards), incomplete)


def _patch(record: Record, trap: bytes) -> Patch:
    address, built = record.point.address, record.pad
    record.mechanism = "pad" if built else "trap"
    if built and built.pad:
        return Patch(address, record.span.stop, built.pad.patch, built.pad, built.replaces)
    return Patch(address, address + len(trap), trap)


def is_shared(region: Region, regions: Sequence[Region]) -> bool:
    """Whether a trap would reach others or, by copying the page, cut it off from their writes."""
    if region.shared or region.path.startswith(b"/memfd:"):
        return True
    return region.path.startswith(b"/") and region.path in map(_PATH, filter(_SHARED, regions))


def _guards(demands: list[tuple[range, int]], regions: Sequence[Region]) -> Iterator[Guard]:
    for addresses, denied in _merge(demands):
        for region in overlapping(regions, addresses):
            if region.protection & denied:
                part = common(addresses, range(region.start, region.end))
                yield Guard(part.start, part.stop, region.protection, region.protection & denied)


def _merge(demands: list[tuple[range, int]]) -> list[tuple[range, int]]:
    """Turn overlapping demands into sorted, disjoint and longest ones."""
    edges: dict[int, Counter[int]] = {}
    for addresses, denied in set(demands):
        edges.setdefault(addresses.start, Counter())[denied] += 1
        edges.setdefault(addresses.stop, Counter())[denied] -= 1
    merged: list[tuple[range, int]] = []
    active: Counter[int] = Counter()
    for start, end in pairwise(sorted(edges)):
        active.update(edges[start])
        denied = 0
        for rights in +active:
            denied |= rights
        if merged and merged[-1][0].stop == start and merged[-1][1] == denied:
            start = merged.pop()[0].start
        if denied:
            merged.append((range(start, end), denied))
    return merged


def unguarded(regions: Iterable[Region], closed: Sequence[Guard]) -> list[Region]:
    """The regions as the program made them, given the sorted guards that are closed."""
    found: list[Region] = []
    for region in regions:
        cuts = {region.start, region.end}
        for guard in overlapping(closed, range(region.start, region.end)):
            cuts |= {max(guard.start, region.start), min(guard.end, region.end)}
        for start, end in pairwise(sorted(cuts)):
            over = holding(closed, start)
            offset = region.offset + (start - region.start if region.path[:1] == b"/" else 0)
            protection = over.protection if over else region.protection
            part = Region(start, end, protection, region.shared, offset, region.path)
            if found and (over or holding(closed, start - 1)) and _continues(found[-1], part):
                part = found.pop()._replace(end=end)
            found.append(part)
    return found


def _continues(a: Region, b: Region) -> bool:
    same_place = a.path[:1] != b"/" or b.offset == a.offset + a.end - a.start
    same_kind = (a.protection, a.shared, a.path) == (b.protection, b.shared, b.path)
    return a.end == b.start and same_kind and same_place
