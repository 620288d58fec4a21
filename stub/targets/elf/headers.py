"""What an ELF file begins with: its header, its segments and their notes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from stub.targets.elf import BadElf, Reader, read_part

ET_DYN, ET_CORE = 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7

_CPUS = {
    3: "i386", 62: "x86_64", 183: "aarch64", 243: "riscv64",
    8: "mips", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "32-bit arm", 258: "loongarch64",
}  # fmt: skip
_COUNT_IS_ELSEWHERE = 0xFFFF
_MAX_SEGMENTS = 1 << 22
_NOTE = struct.Struct("<III")


class Header(NamedTuple):
    word_size: int
    type: int
    machine: int
    entry: int
    segments_offset: int
    sections_offset: int
    segment_count: int
    section_count: int
    section_names_index: int

    @property
    def cpu(self) -> str:
        return _CPUS.get(self.machine, f"ELF machine {self.machine}")


class Segment(NamedTuple):
    type: int
    offset: int
    start: int
    file_size: int
    memory_size: int
    flags: int

    @property
    def end(self) -> int:
        return self.start + self.memory_size

    @property
    def protection(self) -> int:
        """ELF has the bits of `mmap.PROT_*` in the other order."""
        return self.flags >> 2 & 1 | self.flags & 2 | self.flags << 2 & 4


def read_header(read: Reader) -> Header:
    if read(0, 4) != b"\x7fELF":
        raise BadElf("it is not an ELF file")
    data = read_part(read, 0, 64)
    if data[5] == 2:
        raise BadElf("it is for another CPU, a big-endian one")
    if data[4] not in (1, 2) or data[5] != 1:
        raise BadElf("its ELF header is damaged")
    layout = "<16xHH4xQQQ8xH2xHH" if data[4] == 2 else "<16xHH4xIII8xH2xHH"
    return Header(4 * data[4], *struct.unpack_from(layout, data))


def read_segments(read: Reader, header: Header) -> list[Segment]:
    count = header.segment_count
    if count == _COUNT_IS_ELSEWHERE:  # in the first section's sh_info
        place = header.sections_offset + 12 + 4 * header.word_size
        count = int.from_bytes(read_part(read, place, 4), "little")
    return read_segment_table(read, header.segments_offset, count, header.word_size)


def read_segment_table(read: Reader, offset: int, count: int, word_size: int) -> list[Segment]:
    if count > _MAX_SEGMENTS:
        raise BadElf(f"its ELF header is damaged: it claims {count} segments")
    if word_size == 4:
        rows = struct.iter_unpack("<III4xIII4x", read_part(read, offset, 32 * count))
        return [Segment(*row) for row in rows]
    rows = struct.iter_unpack("<IIQQ8xQQ8x", read_part(read, offset, 56 * count))
    return [Segment._make((kind, *places, flags)) for kind, flags, *places in rows]


def notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the owner, type and contents of each note."""
    offset = 0
    while offset + _NOTE.size <= len(data):
        owner_size, size, kind = _NOTE.unpack_from(data, offset)
        owner = offset + _NOTE.size
        start = owner + owner_size + -owner_size % 4
        if start + size > len(data):
            raise BadElf("its notes are damaged: one runs past their end")
        yield data[owner : owner + owner_size].rstrip(b"\0"), kind, data[start : start + size]
        offset = start + size + -size % 4
