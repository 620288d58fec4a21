"""The shapes of malloc's structures in glibc 2.35 to 2.41, and quick reads of them."""

from functools import lru_cache
from mmap import PROT_WRITE
from typing import Literal

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.loader.memory import AT_PAGESZ, Memory, read_auxv
from stub.targets.spans import holding

OLDEST_GLIBC, NEWEST_GLIBC = (2, 35), (2, 41)

ALIGNMENT = 16
# The flags in a block's size word.
PREVIOUS_IN_USE, MAPPED, OTHER_ARENA = 1, 2, 4
FLAGS = 7
BINS = 127
CACHE_BINS = 64

# Bulk reads are this long, so trapline never holds a copy of the heap.
WINDOW = 1 << 18
_LINE = 4096


def align(address: int, boundary: int = ALIGNMENT) -> int:
    return address + -address % boundary


class HeapMemory(Memory):
    """The memory of a stopped process, with the sizes that follow from its word size."""

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        word = self.word_size
        self.regions = process.regions()
        # Why some of the program's data could not be read, as in a truncated core.
        self.gap = ""
        self.auxv = read_auxv(process)
        self.page_size = self.auxv.get(AT_PAGESZ, _LINE)
        self.header_size = 2 * word
        self.smallest = 4 * word
        self.fast_bins = 10 if word == 8 else 11
        self.heap_reservation = 64 << 20 if word == 8 else 1 << 20
        self.heap_header_size = 6 * word
        self.cache_size = align(CACHE_BINS * (2 + word) + word)
        # Offsets in `struct malloc_state`.
        self.fast_bins_offset = align(12, word)
        self.bins_offset = self.fast_bins_offset + (self.fast_bins + 2) * word
        self.next_offset = self.bins_offset + 2 * BINS * word + 16
        self.arena_size = self.next_offset + 5 * word
        self._word_code: Literal["Q", "I"] = "Q" if word == 8 else "I"
        self._line = lru_cache(maxsize=1024)(lambda number: self.words(number * _LINE, _LINE))

    def cast(self, data: bytes) -> memoryview:
        return memoryview(data)[: len(data) - len(data) % self.word_size].cast(self._word_code)

    def available(self, address: int, length: int) -> bytes:
        """The bytes up to the first unreadable one."""
        try:
            data = self.process.read_memory(address, length)
        except TargetError:
            data = b""
        if len(data) < length:
            self._note_gap(address + len(data))
        return data

    def _note_gap(self, address: int) -> None:
        region = holding(self.regions, address)
        if region and region.protection & PROT_WRITE and not region.path.startswith(b"/"):
            try:
                self.process.read_memory(address, 1)
            except TargetError as error:
                self.gap = self.gap or str(error)

    def words(self, address: int, length: int) -> memoryview:
        return self.cast(self.available(address, length))

    def peek(self, address: int, index: int = 0) -> int:
        """Read an aligned word through a pointer that may be bad. Return 0 if it is unreadable."""
        number, offset = divmod(address + index * self.word_size & self.mask, _LINE)
        line, place = self._line(number), offset // self.word_size
        return line[place] if place < len(line) else 0

    def size_word(self, block: int) -> int:
        return self.peek(block, -1)

    def size(self, block: int) -> int:
        """The distance to the next block."""
        return self.size_word(block) & ~FLAGS
