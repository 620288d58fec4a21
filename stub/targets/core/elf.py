"""The headers and notes of an ELF file. A core has thousands, too many for pyelftools."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

ET_CORE = 4
PT_LOAD, PT_NOTE = 1, 4
# The first page of a mapped ELF file is in a core, even where the rest is left out.
FIRST_PAGE = 4096

_COUNT_IS_ELSEWHERE = 0xFFFF
_MAX_SEGMENTS = 1 << 22
_NOTE = struct.Struct("III")

# Given an offset and a length, returns just so many bytes, or raises.
Reader = Callable[[int, int], bytes]


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    flags: int

    @property
    def protection(self) -> int:
        """ELF has the bits of `mmap.PROT_*` in the other order."""
        return self.flags >> 2 & 1 | self.flags & 2 | self.flags << 2 & 4


class Header(NamedTuple):
    word_size: int
    type: int
    machine: int
    segments_offset: int
    sections_offset: int
    segment_count: int


def read_header(read: Reader) -> Header:
    """Raise ValueError for anything but little-endian ELF, the only kind that our CPUs have."""
    if read(0, 4) != b"\x7fELF":
        raise ValueError("it is not an ELF file")
    data = read(0, 64)
    if data[5] == 2:
        raise ValueError("it is from a big-endian CPU")
    if data[4] not in (1, 2) or data[5] != 1:
        raise ValueError("its ELF header is damaged")
    layout = "<16xHH12xQQ8xH" if data[4] == 2 else "<16xHH8xII8xH"
    return Header(4 * data[4], *struct.unpack_from(layout, data))


def read_segments(read: Reader, header: Header) -> list[Segment]:
    count = header.segment_count
    if count == _COUNT_IS_ELSEWHERE:  # in the first section's sh_info
        count = int.from_bytes(
            read(header.sections_offset + 12 + 4 * header.word_size, 4), "little"
        )
    if count > _MAX_SEGMENTS:
        raise ValueError(f"its ELF header is damaged: it claims {count} segments")
    if header.word_size == 4:
        rows = struct.iter_unpack("<III4xIII4x", read(header.segments_offset, 32 * count))
        return [Segment(*row) for row in rows]
    rows = struct.iter_unpack("<IIQQ8xQQ8x", read(header.segments_offset, 56 * count))
    return [Segment._make((kind, *places, flags)) for kind, flags, *places in rows]


def notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """The owner, type and contents of each."""
    offset = 0
    while offset + _NOTE.size <= len(data):
        owner_size, size, kind = _NOTE.unpack_from(data, offset)
        owner = offset + _NOTE.size
        start = owner + owner_size + -owner_size % 4
        if start + size > len(data):
            raise ValueError("its notes are damaged: one runs past their end")
        yield data[owner : owner + owner_size].rstrip(b"\0"), kind, data[start : start + size]
        offset = start + size + -size % 4


def segments_in(page: bytes) -> list[Segment]:
    """Of the file that starts with this page. Empty unless it is ELF."""

    def read(offset: int, length: int) -> bytes:
        return page[offset : offset + length]

    try:
        return read_segments(read, read_header(read))
    except (ValueError, IndexError, struct.error):
        return []


def fingerprint(page: bytes) -> tuple[list[Segment], list[bytes]]:
    """What tells one build from another, and survives `strip`: the layout and the build id."""
    segments = segments_in(page)
    held = (page[s.offset : s.offset + s.file_size] for s in segments if s.type == PT_NOTE)
    return [segment for segment in segments if segment.type == PT_LOAD], list(held)
