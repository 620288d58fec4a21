"""Where a file's functions begin and end, from the table in its `.eh_frame_hdr`."""

import struct
from bisect import bisect_right

from stub.targets.elf import Reader

PT_GNU_EH_FRAME = 0x6474E550
# Every linker writes this version and these encodings: 32-bit offsets, and a 32-bit count.
_USUAL_HEADER = b"\x01\x1b\x03\x3b"
_HEADER = struct.Struct("<4s4xI")
_FDE = struct.Struct("<8xiI")
_FDE_START_AT = 8
_MOST_FUNCTIONS = 1 << 24


class Functions:
    """`read` takes addresses. A file with no table, or an unusual one, shows no functions."""

    def __init__(self, read: Reader, header: int | None) -> None:
        self._read = read
        self._base = header or 0
        head = read(header, _HEADER.size) if header else b""
        kind, count = _HEADER.unpack(head.ljust(_HEADER.size, b"\0"))
        is_usable = kind == _USUAL_HEADER and count <= _MOST_FUNCTIONS
        rows = read(self._base + _HEADER.size, 8 * count) if is_usable else b""
        words = memoryview(rows[: len(rows) & ~7]).cast("i")
        self._starts, self._entries = words[::2], words[1::2]
        # This reaches from the first function to the end of the last.
        self.extent = range(0)
        if words:
            last = self.at_or_before(self._base + self._starts[-1])
            self.extent = range(self._base + self._starts[0], last.stop)

    def at_or_before(self, address: int) -> range:
        """Return the last function that begins no later than an address, or an empty range."""
        index = bisect_right(self._starts, address - self._base) - 1
        if index < 0:
            return range(0)
        start, entry = self._base + self._starts[index], self._base + self._entries[index]
        offset, length = _FDE.unpack(self._read(entry, _FDE.size).ljust(_FDE.size, b"\0"))
        # The length has the encoding of the start, so it is right if that is.
        return range(start, start + length if entry + _FDE_START_AT + offset == start else start)
