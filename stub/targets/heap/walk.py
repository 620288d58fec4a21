"""Cutting a segment into blocks by their size words, and finding the way again after damage.

Every step moves forward, so the walk ends whatever the heap holds.
"""

from collections.abc import Callable

from stub.targets import TargetError
from stub.targets.heap import arenas, layout, segments
from stub.targets.heap.damage import MOST_DAMAGE, Kind, bad_header, bad_word
from stub.targets.heap.layout import ALIGNMENT, FLAGS, PREVIOUS_IN_USE, WINDOW, HeapMemory

# This many valid headers in a row are taken for blocks, and not for the program's data.
_CONVINCING_RUN = 3


class Walk:
    def __init__(self, memory: HeapMemory, arena: arenas.Arena, segment: segments.Segment) -> None:
        self._memory = memory
        self._arena = arena
        self._segment = segment
        self._blocks = segment.blocks
        allowed_flags = PREVIOUS_IN_USE if arena.is_main else PREVIOUS_IN_USE | layout.OTHER_ARENA
        self._forbidden = (ALIGNMENT - 1) & ~allowed_flags
        top = arena.top or 0
        self._top = top if segment.first <= top < segment.end else None
        # No block but the top starts past this address.
        self._limit = self._top or segment.end
        # The size for each size word that has been seen, is sound and follows a block in use.
        self._sizes: dict[int, int] = {}

    def run(self, reached: Callable[[int], None]) -> None:
        block: int | None = self._segment.first
        while block is not None:
            if len(self._arena.damage) >= MOST_DAMAGE:
                self._add(block, self._segment.opaque)
                return
            reached(block - self._segment.start)
            following = self._stride(block) if block < self._limit else block
            block = following if following != block else self._unusual(block)

    def starts_blocks(self, block: int, avoiding: int | None = None) -> bool:
        """Whether a run of sound headers begins here."""
        memory, previous = self._memory, 0
        for _ in range(_CONVINCING_RUN):
            if block == avoiding:
                return False
            if block == self._top or (previous and self._is_fence(block)):
                return True
            word = memory.size_word(block)
            if previous and not word & PREVIOUS_IN_USE and memory.peek(block, -2) != previous:
                return False
            if not (previous := self._sound_size(block, word)):
                return False
            block += previous
        return block != avoiding

    def _sound_size(self, block: int, word: int) -> int:
        size = word & ~FLAGS
        fits = self._memory.smallest <= size <= self._limit - block
        return size if fits and not word & self._forbidden else 0

    def _stride(self, block: int) -> int:
        """Record the ordinary blocks of one window. This loop takes nearly all of a walk's time."""
        memory = self._memory
        base = block - memory.header_size
        words = memory.words(base, min(WINDOW, self._limit - base))
        per_step = ALIGNMENT // memory.word_size
        size_words = words[1::per_step]
        origin, stop = block, min(block + len(size_words) * ALIGNMENT, self._limit)
        found = self._blocks[-1:].tolist()
        known = len(found)
        append, size_of, free = found.append, self._sizes.get, self._arena.free
        while block < stop:
            size = size_of(size_words[(block - origin) >> 4])
            if size is None:
                index = (block - origin) // memory.word_size
                word = words[index + 1]
                if not (size := self._sound_size(block, word)):
                    break
                if word & PREVIOUS_IN_USE:
                    self._sizes[word] = size
                elif not found or (before := found[-1]) != block - words[index]:
                    break
                elif before >= origin:
                    index = (before - base) // memory.word_size
                    free[before] = words[index], words[index + 1]
                else:
                    self._note_free(before)
            append(block)
            block += size
        if block > self._limit:  # a size that was sound earlier is too long here
            block = found.pop()
        self._blocks.fromlist(found[known:])
        return block

    def _note_free(self, block: int) -> None:
        self._arena.free[block] = self._memory.peek(block), self._memory.peek(block, 1)

    def _add(self, block: int, kind: set[int]) -> None:
        self._blocks.append(block)
        kind.add(block)

    def _last(self, back: int = 1) -> int | None:
        block = self._blocks[-back] if len(self._blocks) >= back else None
        return None if block in self._segment.opaque else block

    def _unusual(self, block: int) -> int | None:
        """Deal with what stopped a stride. Return where the next one starts."""
        memory = self._memory
        if not memory.available(block - memory.word_size, memory.word_size):
            raise MissingMemory(memory.gap or f"cannot read the heap's memory at {block:#x}")
        if block == self._top:
            self._check_top(block)
            return None
        if self._is_fence(block):
            return self._pass_fence(block)
        if self._sound_size(block, memory.size_word(block)):
            return self._follows_no_free_block(block)
        return self._recover(block)

    def _check_top(self, top: int) -> None:
        memory, segment = self._memory, self._segment
        word = memory.size_word(top)
        end = top - memory.header_size + (word & ~FLAGS)
        if self._arena.is_main and not self._arena.contiguous and top < end <= segment.end:
            segment.end = segment.reserved_end = end
        # On i386 the top may stop one header short of the end.
        if word & 3 != PREVIOUS_IN_USE or not 0 <= segment.end - end < ALIGNMENT:
            why = f"but it is the arena's unused end, of {segment.end - top:#x} bytes"
            self._arena.damage.append(bad_header(memory, top, self._last(), why))
        self._add(top, segment.unused)

    def _is_fence(self, block: int) -> bool:
        """Whether this is one of the tiny blocks with which malloc closes memory it has left."""
        memory = self._memory
        size = memory.size(block)
        if self._arena.is_main:
            second = memory.size_word(block + size)
            return size == memory.header_size and second == size | PREVIOUS_IN_USE
        near_end = self._top is None and self._segment.end - block <= memory.smallest + ALIGNMENT
        return near_end and size < memory.smallest + ALIGNMENT and not memory.size(block + size)

    def _pass_fence(self, fence: int) -> int | None:
        memory, segment, last = self._memory, self._segment, self._last()
        if last and not memory.size(fence):
            segment.unused.add(last)
        elif last and not memory.size_word(fence) & PREVIOUS_IN_USE:
            self._note_free(last)
        self._add(fence, segment.unused)
        if not self._arena.is_main:
            return None
        if not self._arena.contiguous:
            segment.end = segment.reserved_end = fence + memory.header_size
            return None
        # The program has called sbrk itself, and its memory lies between two parts of the heap.
        foreign = fence + ALIGNMENT
        self._add(foreign, segment.opaque)
        return self._search(foreign + ALIGNMENT, self._leads_to_the_end)

    def _leads_to_the_end(self, block: int) -> bool:
        """A stricter test than `starts_blocks`, for memory in which a mistake would be reported."""
        memory = self._memory
        for _ in range(64):
            if block == self._top or self._is_fence(block):
                break
            if not (size := self._sound_size(block, memory.size_word(block))):
                return False
            block += size
        return True

    def _follows_no_free_block(self, block: int) -> int | None:
        """The header says that a free block precedes it, but not where the last block starts."""
        memory, last = self._memory, self._last()
        if last and memory.peek(memory.peek(last), 3) == last - memory.header_size:
            footer = block - memory.header_size
            detail = "the copy of its size in its last word is overwritten"
            self._arena.damage.append(bad_word(memory, Kind.AFTER_FREE, last, footer, detail))
            self._note_free(last)
        elif last or not self._blocks:
            return self._recover(block, "which calls the block before it free")
        self._blocks.append(block)
        return block + memory.size(block)

    def _recover(self, block: int, why: str = "which no block here can have") -> int | None:
        last = self._last()
        resumed = self._search((last or block) + ALIGNMENT, lambda b: self.starts_blocks(b, block))
        if last and self._was_misled(last, block, resumed):
            block, why = self._blocks.pop(), "which does not lead to the next block"
        self._arena.damage.append(bad_header(self._memory, block, self._last(), why))
        self._add(block, self._segment.opaque)
        return resumed

    def _was_misled(self, last: int, block: int, resumed: int | None) -> bool:
        """Whether the damage is a plausible but wrong size in the last block."""
        if resumed is not None and resumed < block:
            return True
        # An overrun that repeats one byte may have ended on the low byte of the size word.
        run = self._memory.available(last - self._memory.header_size, self._memory.word_size + 1)
        return len(set(run)) == 1 and self._last(2) is not None

    def _search(self, start: int, accepts: Callable[[int], bool]) -> int | None:
        """The first block from `start` on that passes a test, or else the top."""
        memory = self._memory
        smallest, forbidden, limit = memory.smallest, self._forbidden, self._limit
        for base in range(start, limit, WINDOW):
            words = memory.words(base - memory.word_size, min(WINDOW, limit - base))
            for step, word in enumerate(words[:: ALIGNMENT // memory.word_size]):
                block = base + step * ALIGNMENT
                if smallest <= word < limit and not word & forbidden and accepts(block):
                    return block
        return self._top if self._top and self._top >= start else None


class MissingMemory(TargetError):
    """Part of a segment is not there: a core is cut short, or malloc is giving memory back."""
