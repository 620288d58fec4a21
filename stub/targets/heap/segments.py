"""The stretches of memory that arenas cut into blocks, and look-ups among those blocks."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stub.targets.heap.arenas import Arena, Parameters
from stub.targets.heap.damage import Kind, bad_word
from stub.targets.heap.layout import HeapMemory, align
from stub.targets.spans import holding


@dataclass(eq=False)
class Segment:
    """Blocks that follow one another. A mapped block is a segment without an arena."""

    arena: Arena | None
    start: int
    first: int
    end: int
    # The end of the addresses that are malloc's, used or not.
    reserved_end: int
    # The blocks in order of address. Each reaches to the next, and the last to `end`.
    blocks: "array[int]" = field(default_factory=lambda: array("Q"))
    # Entries of `blocks` that are not real blocks: the top, and the markers that close a segment.
    unused: set[int] = field(default_factory=set)
    # Entries of `blocks` that stand for memory that could not be cut into blocks.
    opaque: set[int] = field(default_factory=set)

    @property
    def reserved(self) -> range:
        return range(self.start, self.reserved_end)


class Place(NamedTuple):
    segment: Segment
    position: int

    @property
    def block(self) -> int:
        return self.segment.blocks[self.position]

    @property
    def is_opaque(self) -> bool:
        return self.block in self.segment.opaque

    @property
    def is_merged(self) -> bool:
        """Whether the headers mark it as free. They never do for a block in a cache or fast bin."""
        segment, block = self.segment, self.block
        return block in segment.unused or bool(segment.arena and block in segment.arena.free)

    @property
    def previous(self) -> int | None:
        return self.segment.blocks[self.position - 1] if self.position else None

    def usable_size(self, word_size: int) -> int:
        """What `malloc_usable_size` says: a block may use the first word of the next header."""
        blocks = self.segment.blocks
        if self.position + 1 < len(blocks):
            return blocks[self.position + 1] - self.block - word_size
        return self.segment.end - self.block


class Blocks:
    def __init__(self, segments: Iterable[Segment]) -> None:
        self.segments = sorted((s for s in segments if s.blocks), key=lambda s: s.start)

    def at(self, address: int) -> Place | None:
        """The last block that starts at or before an address, in the segment that holds it."""
        if not (segment := holding(self.segments, address)):
            return None
        position = bisect_right(segment.blocks, address)
        return Place(segment, position - 1) if position else None


def main_segment(memory: HeapMemory, arena: Arena, parameters: Parameters) -> Segment | None:
    """The main arena's memory from `brk`. If `brk` has failed, this is only its first piece."""
    start = parameters.first_break
    if arena.top is None or not start:
        return None
    end = start + arena.system_bytes
    if not arena.contiguous and (region := holding(memory.regions, start)):
        end = min(end, region.end)
    return Segment(arena, start, align(start + memory.header_size), end, end)


def thread_segments(memory: HeapMemory, arena: Arena, parameters: Parameters) -> Iterator[Segment]:
    """The heaps of another arena, which are chained from the one that holds its top."""
    reservation = 4 * parameters.huge_page_size or memory.heap_reservation
    home = arena.address - memory.heap_header_size
    link = arena.address + memory.bins_offset - 2 * memory.word_size
    heap = (arena.top or home) // reservation * reservation
    seen = set()
    while home not in seen:
        owner, previous, size = (memory.peek(heap, index) for index in range(3))
        if heap in seen or owner != arena.address or not 0 < size <= reservation:
            detail = f"the arena at {arena.address:#x} leads to {heap:#x}, which is not its heap"
            arena.damage.append(bad_word(memory, Kind.ARENA, None, link, detail))
            return
        seen.add(heap)
        headers = memory.heap_header_size + (memory.arena_size if heap == home else 0)
        first = align(heap + headers + memory.header_size)
        yield Segment(arena, heap, first, heap + size, heap + reservation)
        link, heap = heap + memory.word_size, previous
