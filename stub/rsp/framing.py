"""Bytes to packets and back, without I/O."""

import re
from enum import Enum, auto
from zlib import adler32

# The longest payload that a client may send, and that qSupported announces.
PACKET_SIZE = 1 << 20

_SHORT = 256
_MOST_FAMILIAR = 4096

_ESCAPED = re.compile(rb"}(.)", re.DOTALL)
_NEXT_MARK = re.compile(rb"[$+\-\x03]")
_CHECKSUMS = [b"#%02x" % value for value in range(256)]
_ADLER_EXACT = 256  # for up to this many bytes, the low half of adler32 is their plain sum
# A run's length is sent as one character, which must not be `#` or `$`. The longest run is 98.
_RUN_LENGTHS = (98, 12)
_RUNS = [
    (fill * length, b"%b*%c" % (fill, length + 28))
    for fill in (b"0", b"\0", b"f", b"\xff")
    for length in _RUN_LENGTHS
]


class Mark(Enum):
    """What a client can send besides a valid packet."""

    ACK = auto()
    NAK = auto()
    INTERRUPT = auto()
    CORRUPT = auto()
    OVERSIZED = auto()


_MARKS = {ord("+"): Mark.ACK, ord("-"): Mark.NAK, 3: Mark.INTERRUPT}


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0  # how much of the packet in the buffer is known to hold no `#`
        self._oversized = False
        # gdb repeats a few short packets at every stop. Each comes whole, and is looked up.
        self._familiar: dict[bytes, bytes] = {}
        self._ready: bytes | None = None

    def feed(self, data: bytes) -> None:
        if not self._buffer and self._ready is None and data in self._familiar:
            self._ready = self._familiar[data]
        else:
            self._buffer += data

    def next(self) -> bytes | Mark | None:
        """Return the next mark or payload, still escaped, or None if more input is needed."""
        buffer, ready = self._buffer, self._ready
        if ready is not None:
            self._ready = None
            return ready
        if not buffer:
            return None
        if buffer[0] != 0x24:
            found = _NEXT_MARK.search(buffer)
            del buffer[: found.start() if found else len(buffer)]
            if not found:
                return None
            if buffer[0] != 0x24:
                return _MARKS[buffer.pop(0)]
        return self._next_packet()

    def drop_repeats(self, payload: bytes) -> None:
        """Discard copies of a packet that the client sent while it waited for our first reply."""
        repeat = b"$" + payload + _CHECKSUMS[checksum(payload)]
        while self._buffer.startswith(repeat):
            del self._buffer[: len(repeat)]

    def _next_packet(self) -> bytes | Mark | None:
        buffer = self._buffer
        end = buffer.find(b"#", self._scanned)
        if end < 0 or len(buffer) < end + 3:
            if end < 0 and len(buffer) > PACKET_SIZE + 1:
                self._oversized = True
                del buffer[1:]
            self._scanned = len(buffer) if end < 0 else end
            return None
        # A `$` inside means that a packet was cut off, and the client has begun another.
        start = buffer.rfind(b"$", 0, end) + 1
        payload, stated = bytes(buffer[start:end]), buffer[end : end + 3]
        del buffer[: end + 3]
        oversized = (self._oversized and start == 1) or len(payload) > PACKET_SIZE
        self._scanned, self._oversized = 0, False
        if oversized:
            return Mark.OVERSIZED
        if stated.lower() != _CHECKSUMS[checksum(payload)]:
            return Mark.CORRUPT
        if len(payload) < _SHORT:
            if len(self._familiar) == _MOST_FAMILIAR:
                self._familiar.clear()
            self._familiar[b"$" + payload + stated] = payload
        return payload


def checksum(data: bytes) -> int:
    if len(data) <= _ADLER_EXACT:
        return adler32(data, 0) & 0xFF
    starts = range(0, len(data), _ADLER_EXACT)
    return sum([adler32(data[start : start + _ADLER_EXACT], 0) for start in starts]) & 0xFF


def frame(payload: bytes, lead: bytes = b"$") -> bytes:
    """Make a packet of an escaped payload. For a notification, `lead` is `%`."""
    if len(payload) > _ADLER_EXACT * 2:
        payload = compress(payload)
    return b"".join((lead, payload, _CHECKSUMS[checksum(payload)]))


def compress(payload: bytes) -> bytes:
    """Run-length encode the common filler bytes. Finding every run costs more than it saves."""
    for run, short in _RUNS:
        payload = payload.replace(run, short)
    return payload


def escape(data: bytes) -> bytes:
    data = data.replace(b"}", b"}]").replace(b"#", b"}\x03")
    return data.replace(b"$", b"}\x04").replace(b"*", b"}\n")


def unescape(data: bytes) -> bytes:
    parts = _ESCAPED.split(data)
    parts[1::2] = [bytes((part[0] ^ 0x20,)) for part in parts[1::2]]
    return b"".join(parts)
