"""Finds malloc's arenas and parameters by their contents, since no exported symbol names them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.heap.damage import Damage, Kind, bad_word
from stub.targets.heap.layout import ALIGNMENT, BINS, CACHE_BINS, HeapMemory, align
from stub.targets.heap.library import Libc

_NOT_CONTIGUOUS = 2
_PARAMETERS = "7W5i{padding}x7W"


class Parameters(NamedTuple):
    """`struct malloc_par`."""

    trim_threshold: int
    top_pad: int
    mmap_threshold: int
    arena_test: int
    arena_max: int
    transparent_page_size: int
    huge_page_size: int
    huge_page_flags: int
    mapped_blocks: int
    mapped_blocks_limit: int
    most_mapped_blocks: int
    fixed_thresholds: int
    mapped_bytes: int
    most_mapped_bytes: int
    first_break: int
    cache_bins: int
    largest_cached: int
    cache_count: int
    cache_unsorted_limit: int


@dataclass(eq=False)
class Arena:
    address: int
    is_main: bool
    locked: bool
    contiguous: bool
    fast_chunks: tuple[int, ...]
    # The block that is the unused end of the arena. None before the first allocation.
    top: int | None
    next: int
    system_bytes: int
    # The blocks that the following header marks as free, each with its two links.
    free: dict[int, tuple[int, ...]] = field(default_factory=dict)
    damage: list[Damage] = field(default_factory=list)


def find_arenas(memory: HeapMemory, libc: Libc) -> tuple[list[Arena], Parameters]:
    """The main arena comes first."""
    mains: list[int] = []
    parameters: list[Parameters] = []
    for region in libc.regions:
        if region.protection & PROT_WRITE:
            words = memory.cast(memory.read(region.start, region.end - region.start))
            mains += _main_arenas(memory, region.start, words)
            parameters += _parameters(memory, region.start, words)
    if len(mains) == len(parameters) == 1:
        return _ring(memory, mains[0]), parameters[0]
    if libc.exports:
        raise TargetError("glibc's main arena is not set up yet, or has been overwritten")
    raise TargetError("this static program has another allocator than that of glibc 2.35 to 2.41")


def _read_arena(memory: HeapMemory, address: int, is_main: bool) -> Arena:
    lock, flags = memory.unpack("ii", address)
    fast = memory.unpack(f"{memory.fast_bins}W", address + memory.fast_bins_offset)
    top_chunk = memory.word(address + memory.fast_bins_offset, memory.fast_bins)
    following, _, _, system_bytes = memory.unpack("4W", address + memory.next_offset)
    top = top_chunk + memory.header_size if top_chunk and system_bytes else None
    locked, contiguous = lock in (1, 2), not flags & _NOT_CONTIGUOUS
    return Arena(address, is_main, locked, contiguous, fast, top, following, system_bytes)


def _main_arenas(memory: HeapMemory, base: int, words: memoryview) -> Iterator[int]:
    """Look for a last bin, which is always empty, or a `next`, that points back to itself."""
    word = memory.word_size
    to_next = memory.next_offset
    to_last_bin = memory.bins_offset + 2 * (BINS - 1) * word
    found = set()
    for index, value in enumerate(words):
        distance = base + index * word - value
        if distance == to_next:
            found.add(value)
        elif distance == memory.header_size:
            found.add(base + index * word - to_last_bin)
    return (address for address in found if _is_main_arena(memory, address))


def _is_main_arena(memory: HeapMemory, address: int) -> bool:
    following, _, threads, size, largest = (
        memory.peek(address + memory.next_offset, index) for index in range(5)
    )
    if following == address:
        return size > 0 or threads == 1 or largest > 0
    bins = memory.words(address + memory.bins_offset, 2 * BINS * memory.word_size)
    return _follows_heap_header(memory, following) and threads < 1 << 22 and all(bins)


def _follows_heap_header(memory: HeapMemory, address: int) -> bool:
    return address % memory.page_size == memory.heap_header_size


def _parameters(memory: HeapMemory, base: int, words: memoryview) -> Iterator[Parameters]:
    """Look for the number of cache bins next to the largest cached size that follows from it."""
    word = memory.word_size
    fields = _PARAMETERS.format(padding=word - 4)
    to_bins = memory.layout(fields).size - 4 * word
    for index in range(to_bins // word, len(words) - 3):
        if 0 < (bins := words[index]) <= CACHE_BINS:
            size = max(align(words[index + 1] + word), memory.smallest)
            if size == memory.smallest + (bins - 1) * ALIGNMENT:
                found = Parameters(*memory.unpack(fields, base + index * word - to_bins))
                if _are_plausible(memory, found):
                    yield found


def _are_plausible(memory: HeapMemory, found: Parameters) -> bool:
    untuned = found.mapped_blocks_limit == 65536 and not found.fixed_thresholds
    tuned = found.fixed_thresholds == 1 and bool(found.mmap_threshold or found.trim_threshold)
    sizes = (found.transparent_page_size, found.huge_page_size, found.most_mapped_bytes)
    whole_pages = not any(size % memory.page_size for size in sizes)
    return (untuned or tuned) and whole_pages and found.arena_test > 0 and found.cache_count < 65536


def _ring(memory: HeapMemory, main: int) -> list[Arena]:
    last = _read_arena(memory, main, is_main=True)
    arenas = {main: last}
    while (address := last.next) != main:
        if address in arenas or memory.peek(address - memory.heap_header_size) != address:
            link = last.address + memory.next_offset
            detail = f"the arena at {last.address:#x} leads to {address:#x}, which is no arena"
            last.damage.append(bad_word(memory, Kind.ARENA, None, link, detail))
            break
        last = arenas[address] = _read_arena(memory, address, is_main=False)
    return list(arenas.values())
