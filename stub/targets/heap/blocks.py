"""Look-ups among the blocks of all segments."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from stub.targets.heap.segments import Segment
from stub.targets.spans import holding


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
