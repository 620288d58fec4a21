"""Telling one build of a program or library from another, by the first page alone."""

from stub.targets.elf import BadElf
from stub.targets.elf.headers import PT_LOAD, PT_NOTE, Segment, read_header, read_segments

# The first page of a mapped ELF file is in a core, even where the rest is left out.
FIRST_PAGE = 4096


def segments_in(page: bytes) -> list[Segment]:
    """The segments of the file that starts with this page, or none if it is not an ELF file."""

    def read(offset: int, length: int) -> bytes:
        return page[offset : offset + length]

    try:
        return read_segments(read, read_header(read))
    except BadElf:
        return []


def fingerprint(page: bytes) -> tuple[list[Segment], list[bytes]]:
    """Identify a build by its layout and its build id, which `strip` does not change."""
    segments = segments_in(page)
    held = (page[s.offset : s.offset + s.file_size] for s in segments if s.type == PT_NOTE)
    return [segment for segment in segments if segment.type == PT_LOAD], list(held)
