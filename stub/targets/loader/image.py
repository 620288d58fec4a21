"""An ELF file as it lies in memory. This needs no file, so it works for a deleted one."""

from collections.abc import Sequence
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.elf import BadElf, headers
from stub.targets.formats.maps import Region
from stub.targets.loader.memory import AT_ENTRY, AT_PAGESZ, AT_PHDR, AT_PHNUM, Memory, read_auxv
from stub.targets.spans import holding

DT_HASH, DT_STRTAB, DT_SYMTAB, DT_SONAME, DT_DEBUG, DT_GNU_HASH = 4, 5, 6, 14, 21, 0x6FFFFEF5

_MAX_DYNAMIC_SIZE = 16384


class Image(NamedTuple):
    # What the loader added to the addresses in the file.
    bias: int
    # The run-time address of the first segment of each type.
    segments: dict[int, int]


def main_image(memory: Memory) -> Image:
    """The file that the kernel ran. For `ld.so ./prog` that is the loader."""
    auxv = read_auxv(memory.process)
    if not auxv.keys() >= {AT_PHDR, AT_PHNUM, AT_ENTRY, AT_PAGESZ}:
        raise TargetError("the process has no auxiliary vector")
    table = auxv[AT_PHDR]
    segments = _segments(memory, table, auxv[AT_PHNUM])
    if headers.PT_PHDR in segments:
        return _relocate(memory, segments, table - segments[headers.PT_PHDR])
    header = _read_header(memory, table - table % auxv[AT_PAGESZ])
    return _relocate(memory, segments, auxv[AT_ENTRY] - header.entry)


def image_at(memory: Memory, regions: Sequence[Region], address: int) -> Image:
    """The loaded file that holds an address."""
    holder = holding(regions, address)
    starts = [
        region.start
        for region in regions
        if holder and region.path == holder.path and region.offset == 0 and region.start <= address
    ]
    if not starts:
        raise TargetError(f"no file is loaded at {address:#x}")
    start = max(starts)
    header = _read_header(memory, start)
    segments = _segments(memory, start + header.segments_offset, header.segment_count)
    return _relocate(memory, segments, start - segments.get(headers.PT_LOAD, 0))


def dynamic_entries(memory: Memory, address: int) -> dict[int, int]:
    return memory.tagged_values(memory.process.read_memory(address, _MAX_DYNAMIC_SIZE))


def debug_slot(memory: Memory, image: Image) -> int | None:
    """The address of the DT_DEBUG value, which the loader points at the first `r_debug`."""
    if (address := image.segments.get(headers.PT_DYNAMIC)) is None:
        return None
    for entry in range(address, address + _MAX_DYNAMIC_SIZE, 2 * memory.word_size):
        found = memory.word(entry)
        if found in (0, DT_DEBUG):
            return entry + memory.word_size if found else None
    return None


def _read_header(memory: Memory, address: int) -> headers.Header:
    try:
        return headers.read_header(lambda offset, length: memory.read(address + offset, length))
    except BadElf:
        raise TargetError("no ELF header where a loaded file should start") from None


def _segments(memory: Memory, address: int, count: int) -> dict[int, int]:
    table = headers.read_segment_table(memory.read, address, count, memory.word_size)
    return {segment.type: segment.start for segment in reversed(table)}


def _relocate(memory: Memory, segments: dict[int, int], bias: int) -> Image:
    moved = {kind: (address + bias) & memory.mask for kind, address in segments.items()}
    return Image(bias & memory.mask, moved)
