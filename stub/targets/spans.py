"""Arithmetic on ranges of addresses."""

import mmap
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar

from stub.targets import Region

PAGE = mmap.PAGESIZE
EVERYWHERE = range(1 << 64)
_END = attrgetter("end")


class Extent(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


E = TypeVar("E", bound=Extent)


def span(address: int, length: int) -> range:
    return range(address, address + length)


def common(a: range, b: range) -> range:
    """The addresses in both. It is false if there are none."""
    return range(max(a.start, b.start), min(a.stop, b.stop))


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
