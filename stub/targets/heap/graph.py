"""Which block points to which, built in bulk from one pass over the heap.

Blocks are numbered from 1 in the order of their addresses, and 0 stands for no block. For speed,
words whose high bytes cannot belong to a heap address are filtered out before any Python loop.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress, repeat

from stub.targets.heap.layout import WINDOW, HeapMemory
from stub.targets.heap.segments import Segment

_PAGE_SHIFT = 12


class Graph:
    def __init__(self, memory: HeapMemory, segments: list[Segment]) -> None:
        self._memory = memory
        self._segments = segments
        self.addresses = array("Q")
        # Entries of `addresses` that stand for what precedes the first block of a segment.
        self.preambles: list[int] = []
        # For each page of the heap, the part of `addresses` that a search needs to look at.
        self._pages: dict[int, tuple[int, int]] = {}
        for segment in segments:
            self._index(segment)
        self._sieves = self._make_sieves()
        # Block n points to the blocks `_targets[_offsets[n] : _offsets[n + 1]]`.
        self._targets = array("I")
        self._offsets = array("I", [0, 0])

    def numbers(self, words: Iterable[int]) -> list[int]:
        """The number of the block that each word points into."""
        addresses, bounds, nowhere = self.addresses, self._pages.get, (0, 0)
        return [
            bisect_right(addresses, word, span[0], span[1])
            for word in words
            for span in [bounds(word >> _PAGE_SHIFT, nowhere)]
        ]

    def candidates(self, data: bytes) -> Iterator[int]:
        """The words that may be heap addresses."""
        return compress(self._memory.cast(data), self._sift(data))

    def read_pointers(self, is_live: bytearray) -> Iterator[int]:
        """Read the heap. Yield the number of bytes dealt with at each step."""
        for segment in self._segments:
            self._offsets.append(len(self._targets))
            for start in range(segment.first, segment.end, WINDOW):
                end = min(start + WINDOW, segment.end)
                low = bisect_left(self.addresses, start)
                high = bisect_left(self.addresses, end)
                first = low if self.addresses[low : low + 1].tolist() != [start] else low + 1
                if is_live.find(1, first, high + 1) < 0:
                    self._offsets.extend(repeat(len(self._targets), high - low))
                else:
                    self._read_window(start, end, self.addresses[low:high])
                yield end - start

    def mark(self, roots: Iterable[int], unreached: bytearray) -> None:
        """Clear the entry of every block that the roots lead to."""
        targets, offsets = self._targets, self._offsets
        pending: list[int] = []
        push, pop = pending.append, pending.pop
        while True:
            for number in roots:
                if unreached[number]:
                    unreached[number] = 0
                    push(number)
            if not pending:
                return
            number = pop()
            roots = targets[offsets[number] : offsets[number + 1]]

    def _read_window(self, start: int, end: int, blocks: "array[int]") -> None:
        memory = self._memory
        data = memory.available(start, end - start).ljust(end - start, b"\0")
        sifted = self._sift(data)
        shift = memory.word_size.bit_length() - 1
        edges = [(block - start) >> shift for block in blocks]
        counts = map(sifted.count, repeat(1), [0, *edges], [*edges, len(sifted)])
        # The first count belongs to the block that began in an earlier window.
        self._offsets.fromlist(list(accumulate(counts, initial=self._offsets.pop()))[1:])
        self._targets.fromlist(self.numbers(compress(memory.cast(data), sifted)))

    def _index(self, segment: Segment) -> None:
        addresses, low = self.addresses, len(self.addresses)
        first_page = segment.start >> _PAGE_SHIFT
        self.preambles.append(first_page << _PAGE_SHIFT)
        addresses.append(self.preambles[-1])
        addresses += segment.blocks
        for page in range(first_page, ((segment.end - 1) >> _PAGE_SHIFT) + 1):
            high = bisect_left(addresses, (page + 1) << _PAGE_SHIFT, low)
            self._pages[page] = low, high
            low = high

    def _make_sieves(self) -> list[tuple[int, bytes]]:
        """For some bytes of a word, a table of the values that they have in heap addresses."""
        sieves = []
        for column in (3, 4, 5) if self._memory.word_size == 8 else (2, 3):
            values = {page >> 8 * column - _PAGE_SHIFT & 255 for page in self._pages}
            sieves.append((column, bytes(value in values for value in range(256))))
        return sieves

    def _sift(self, data: bytes) -> bytes:
        """Return one byte for each word, which is 1 if the word could be a heap address."""
        word = self._memory.word_size
        passed = -1
        for column, table in self._sieves:
            passed &= int.from_bytes(data[column::word].translate(table), "little")
        return passed.to_bytes(len(data) // word + 1, "little")
