"""Executable memory of ours in a process, near enough to the program's code for a jump."""

import mmap
from collections.abc import Iterator, Sequence
from itertools import pairwise

from stub.targets.arch.pads import NoPad, Site
from stub.targets.formats.maps import Region
from stub.targets.linux.injection import Injector
from stub.targets.linux.scratch import map_anonymous
from stub.targets.spans import common, pages, span

_LOWEST = 1 << 16
_ROOM_FOR_STACK = 1 << 30
# The first if possible. Past either, malloc would turn from brk to mmap by itself.
_ROOM_FOR_HEAP = (1 << 30, 1 << 26)
MAP_FIXED_NOREPLACE = 0x100000


class Arena:
    def __init__(self) -> None:
        self.mapped: list[range] = []
        self._free: list[range] = []

    def take_mapped(self, site: Site) -> int | None:
        """Room for a pad in pages that we have already."""
        for free in self._free:
            if len(free) >= site.size and (address := next(site.addresses(free), None)):
                self._free.remove(free)
                self._keep_rest(free, span(address, site.size))
                return address
        return None

    def take_fresh(self, site: Site, injector: Injector, regions: Sequence[Region]) -> int:
        for gap in free_gaps(regions, site.covered.start):
            if address := next(site.addresses(gap), None):
                fresh = pages(span(address, site.size))
                rights = mmap.PROT_READ | mmap.PROT_EXEC
                map_anonymous(injector, fresh.start, len(fresh), rights, MAP_FIXED_NOREPLACE)
                self.mapped.append(fresh)
                self._keep_rest(fresh, span(address, site.size))
                return address
        raise NoPad("no free memory lies within reach of a jump")

    def _keep_rest(self, free: range, taken: range) -> None:
        parts = (range(free.start, taken.start), range(taken.stop, free.stop))
        self._free += [part for part in parts if part]

    def overlaps(self, addresses: range) -> bool:
        return any(common(addresses, mapped) for mapped in self.mapped)

    def unmap(self, injector: Injector) -> None:
        self._free.clear()
        while self.mapped:
            mapped = self.mapped.pop()
            injector.call("munmap", mapped.start, len(mapped))


def free_gaps(regions: Sequence[Region], site: int) -> Iterator[range]:
    """Unmapped ranges, nearest first, that the heap and the stack will not soon grow into."""
    floor = Region(0, _LOWEST, 0, False, 0, b"")
    heap_end = _heap_end(regions)
    for heap_room in _ROOM_FOR_HEAP:
        gaps = []
        for below, above in pairwise([floor, *regions]):
            start, end = below.end, above.start - _ROOM_FOR_STACK * (above.path == b"[stack]")
            if start >= heap_end:
                start = max(start, heap_end + heap_room)
            if start < end:
                gaps.append(range(start, end))
        yield from sorted(gaps, key=lambda gap: min(abs(gap.start - site), abs(gap.stop - site)))


def _heap_end(regions: Sequence[Region]) -> int:
    """Where the heap ends or, if there is none yet, about where it will begin."""
    heap = [region.end for region in regions if region.path == b"[heap]"]
    files = [region for region in regions if region.path.startswith(b"/")]
    program = [region.end for region in files if region.path == files[0].path]
    return max(heap or program or [0])
