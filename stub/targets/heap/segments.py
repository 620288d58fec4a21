"""The stretches of memory that arenas cut into blocks."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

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
