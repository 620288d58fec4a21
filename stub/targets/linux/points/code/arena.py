"""Executable memory of ours in a process, near enough to the program's code for a jump."""

import mmap
from collections.abc import Iterator, Sequence
from itertools import pairwise

from stub.targets.arch.pads import NoPad, Site
from stub.targets.formats.maps import Region
from stub.targets.linux.inject.remote import MAP_FIXED_NOREPLACE, RemoteSyscalls
from stub.targets.spans import common, pages, span

_LOWEST, _FAR = 1 << 16, 1 << 24
_ROOM_FOR_STACK = 1 << 30
# We leave the first amount if we can. A heap that meets a pad makes malloc turn to mmap.
_ROOM_FOR_HEAP = (1 << 30, 1 << 26)


class Arena:
    def __init__(self) -> None:
        self.mapped: list[range] = []
        self._free: list[range] = []

    def take_mapped(self, site: Site) -> int | None:
        """Find room for a pad in the pages that we have already."""
        for free in self._free:
            if len(free) >= site.size and (address := next(site.addresses(free), None)):
                self._free.remove(free)
                self._keep_rest(free, span(address, site.size))
                return address
        return None

    def take_fresh(self, site: Site, remote: RemoteSyscalls, room: int) -> int:
        """Map `room` bytes if they are free, for the pads that will follow this one."""
        remote.space.mappings_changed_elsewhere()
        for gap in free_gaps(remote.space.regions(), site.covered.start):
            if address := _address_for(site, gap, room):
                fresh = common(gap, pages(span(address, max(site.size, room))))
                rights = mmap.PROT_READ | mmap.PROT_EXEC
                remote.map_anonymous(fresh.start, len(fresh), rights, MAP_FIXED_NOREPLACE)
                self.mapped.append(fresh)
                self._keep_rest(fresh, span(address, site.size))
                return address
        raise NoPad("no free memory lies within reach of a jump")

    def take_pages(self, remote: RemoteSyscalls, size: int) -> int:
        """Map memory for data that pads read, and that only we write."""
        address = remote.map_anonymous(remote.far_place(size), size, mmap.PROT_READ)
        self.mapped.append(pages(span(address, size)))
        return address

    def _keep_rest(self, free: range, taken: range) -> None:
        parts = (range(free.start, taken.start), range(taken.stop, free.stop))
        self._free += [part for part in parts if part]

    def overlaps(self, addresses: range) -> bool:
        return any(common(addresses, mapped) for mapped in self.mapped)

    def inherit(self, parent: "Arena") -> None:
        self.mapped = parent.mapped[:]

    def give_up(self) -> list[range]:
        """Use none of the pages again, and return them."""
        mapped, self.mapped, self._free = self.mapped, [], []
        return mapped


def _address_for(site: Site, gap: range, room: int) -> int | None:
    """Pages for many pads must be in reach of many sites, so they do not go at the very limit.

    Given the reach, they still keep away from where the kernel puts the program's next mapping.
    """
    lowest = next(site.addresses(gap), None)
    if lowest and room and gap.stop <= site.covered.start:
        is_far = gap.stop - lowest > _FAR
        start = (lowest + gap.stop) // 2 if is_far else max(lowest, gap.stop - room)
        return next(site.addresses(range(start, gap.stop)), lowest)
    return lowest


def free_gaps(regions: Sequence[Region], site: int) -> Iterator[range]:
    """Give the unmapped ranges, best first, that neither heap nor stack will soon grow into."""
    floor = Region(0, _LOWEST, 0, False, 0, b"")
    heap_end = _heap_end(regions)
    for heap_room in _ROOM_FOR_HEAP:
        gaps = []
        for below, above in pairwise([floor, *regions]):
            start, end = below.end, above.start
            if above.path == b"[stack]":
                end -= _ROOM_FOR_STACK
            if start >= heap_end:
                start = max(start, heap_end + heap_room)
            if start < end and above.path != b"[vsyscall]":  # That lies beyond the last address.
                gaps.append(range(start, end))
        gaps.sort(key=lambda gap: min(abs(gap.start - site), abs(gap.stop - site)))
        # A small gap is often one that the program has just made, and will map again.
        yield from sorted(gaps, key=lambda gap: gap.stop - gap.start < _FAR)


def _heap_end(regions: Sequence[Region]) -> int:
    """Return where the heap ends or, if there is none yet, about where it will begin."""
    heap = [region.end for region in regions if region.path == b"[heap]"]
    files = [region for region in regions if region.path.startswith(b"/")]
    program = [region.end for region in files if region.path == files[0].path]
    return max(heap or program or [0])
