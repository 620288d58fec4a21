"""ELF structures, read alike from a file, a core or memory. All our CPUs are little-endian.

We do not use pyelftools here. It takes longer to import than a program takes to start, and makes
an object of each of a core's thousands of notes and of each row of a symbol table.
"""

from collections.abc import Callable

from stub.targets import TargetError

_LARGEST_PART = 1 << 30
_LARGEST_OFFSET = 1 << 62

# A reader is given an offset and a length, and returns up to that many bytes.
Reader = Callable[[int, int], bytes]


class BadElf(TargetError):
    """The file is damaged. The message calls the file "it", so the caller must name it."""


def read_part(read: Reader, offset: int, length: int) -> bytes:
    if length > _LARGEST_PART or offset > _LARGEST_OFFSET:
        raise BadElf(f"its ELF headers are damaged: they claim {length} bytes at {offset:#x}")
    data = read(offset, length) if length else b""
    if len(data) < length:
        raise BadElf(f"it is truncated: it needs at least {offset + length} bytes")
    return data
