"""Arithmetic on ranges of addresses."""

import mmap
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar

from stub.targets.formats.maps import Region

PAGE = mmap.PAGESIZE
EVERYWHERE = range(1 << 64)
_START, _STOP, _END = attrgetter("start"), attrgetter("stop"), attrgetter("end")


class Extent(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


E = TypeVar("E", bound=Extent)


def span(address: int, length: int) -> range:
    return range(address, address + length)


def untagged(address: int) -> int:
    """No program's memory lies so high, and several CPUs let a pointer hold a tag there."""
    return address % (1 << 56)


def bounds(extent: Extent) -> range:
    return range(extent.start, extent.end)


def common(a: range, b: range) -> range:
    """The addresses in both. It is false if there are none."""
    return range(max(a.start, b.start), min(a.stop, b.stop))


def subtract(spans: Iterable[range], holes: Iterable[range]) -> list[range]:
    """What is left of the spans. The holes must not overlap one another."""
    ordered = sorted(holes, key=_START)
    left = []
    for whole in spans:
        start, index = whole.start, bisect_right(ordered, whole.start, key=_STOP)
        while index < len(ordered) and ordered[index].start < whole.stop:
            left.append(range(start, ordered[index].start))
            start = max(start, ordered[index].stop)
            index += 1
        left.append(range(start, whole.stop))
    return [piece for piece in left if piece]


def pages(addresses: range) -> range:
    return range(addresses.start & -PAGE, (addresses.stop + PAGE - 1) & -PAGE)


def overlapping(extents: Sequence[E], addresses: range) -> Iterator[E]:
    """The members of a sorted, disjoint sequence that hold any of the addresses."""
    index = bisect_right(extents, addresses.start, key=_END)
    while addresses and index < len(extents) and extents[index].start < addresses.stop:
        yield extents[index]
        index += 1


def holding(extents: Sequence[E], address: int) -> E | None:
    index = bisect_right(extents, address, key=_END)
    return extents[index] if index < len(extents) and extents[index].start <= address else None


def allows(regions: Sequence[Region], addresses: range, rights: int = 0) -> bool:
    """Whether all of the addresses are mapped, with these rights."""
    reached = addresses.start
    for region in overlapping(regions, addresses):
        if region.start > reached or rights & ~region.protection:
            return False
        reached = region.end
    return reached >= addresses.stop
