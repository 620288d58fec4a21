"""Which traps, jumps and page guards serve the points that have no trigger. A pure calculation."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE
from typing import NamedTuple

from stub.targets.api.requests import PointKind
from stub.targets.arch.pads import Pad
from stub.targets.formats.maps import Region
from stub.targets.linux.points.record import Mechanism, Record
from stub.targets.linux.tracee import Guard, is_shared
from stub.targets.spans import allows, bounds, common, holding, overlapping, pages

EVERY_RIGHT = PROT_READ | PROT_WRITE | PROT_EXEC

# No CPU has pages that can be written or run but not read.
_DENIED = {
    PointKind.BREAK: PROT_EXEC,
    PointKind.HARDWARE_BREAK: PROT_EXEC,
    PointKind.WRITE: PROT_WRITE,
    PointKind.READ: EVERY_RIGHT,
    PointKind.ACCESS: EVERY_RIGHT,
}


class Patch(NamedTuple):
    """Code of ours over the program's, which depends on the program's bytes up to `end`."""

    start: int
    end: int
    code: bytes
    # A jump also has the pad that it leads to, and the program's bytes that the pad was made from.
    pad: Pad | None = None
    replaces: bytes = b""


class Layout(NamedTuple):
    # Both of these are sorted and disjoint.
    patches: tuple[Patch, ...] = ()
    guards: tuple[Guard, ...] = ()
    # Some point lies in memory that is not mapped yet.
    incomplete: bool = False
    # These stop the system calls that matter. They are sorted too, and overlap none of `patches`.
    filters: tuple[Patch, ...] = ()

    def patches_in(self, addresses: range) -> list[Patch]:
        return [*overlapping(self.patches, addresses), *overlapping(self.filters, addresses)]

    def patch_at(self, address: int) -> Patch | None:
        return holding(self.patches, address) or holding(self.filters, address)

    def jumps(self) -> list[Patch]:
        return [patch for patch in (*self.patches, *self.filters) if patch.pad]


def lay_out(
    records: Iterable[Record],
    regions: Callable[[], Sequence[Region]],
    trap: bytes,
    unwritable: Container[int],
    follow_rewrites: bool,
    stuck: Iterable[Guard] = (),
) -> tuple[Layout, dict[Record, Mechanism]]:
    """`regions` is called only if a point depends on the mappings, which are slow to read."""
    patches: dict[int, Patch] = {}
    demands = [(bounds(guard), guard.denied) for guard in stuck]
    mechanisms: dict[Record, Mechanism] = {}
    incomplete = False
    shared = cache(lambda region: region is not None and is_shared(region, regions()))
    for record in records:
        kind, address, _ = record.point
        mechanisms[record] = Mechanism.PAD if record.service.pad else Mechanism.TRAP
        patchable = kind is PointKind.BREAK and address not in unwritable
        watched = record.may_be_rewritten and (follow_rewrites or record.location.shared)
        if patchable and not watched:
            patches[address] = _patch(record, trap)
            continue
        region = holding(regions(), address)
        within = region is not None and record.span.stop <= region.end
        incomplete = incomplete or not (within or allows(regions(), record.span))
        if not patchable or shared(region):
            mechanisms[record] = Mechanism.GUARD
            demands.append((pages(record.span), _DENIED[kind]))
        elif region and region.protection & PROT_EXEC:
            patches[address] = _patch(record, trap)
            if region.protection & PROT_WRITE:
                demands.append((pages(record.span), PROT_WRITE))
    guards = tuple(_guards(demands, regions())) if demands else ()
    return Layout(tuple(patches[a] for a in sorted(patches)), guards, incomplete), mechanisms


def _patch(record: Record, trap: bytes) -> Patch:
    address, built = record.point.address, record.service.pad
    if built and built.pad:
        return Patch(address, record.span.stop, built.pad.patch, built.pad, built.replaces)
    return Patch(address, address + len(trap), trap)


def _guards(demands: list[tuple[range, int]], regions: Sequence[Region]) -> Iterator[Guard]:
    for addresses, denied in _merge(demands):
        for region in overlapping(regions, addresses):
            if region.protection & denied:
                part = common(addresses, bounds(region))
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
