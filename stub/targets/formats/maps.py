"""The text of /proc/PID/maps."""

import mmap
from collections.abc import Iterable
from typing import NamedTuple

_RIGHTS = ((b"r", mmap.PROT_READ), (b"w", mmap.PROT_WRITE), (b"x", mmap.PROT_EXEC))
_PROTECTIONS = {
    b"".join(letter if bits & flag else b"-" for letter, flag in _RIGHTS): bits for bits in range(8)
}
LETTERS = {bits: letters for letters, bits in _PROTECTIONS.items()}


class Region(NamedTuple):
    """One mapping of an address space. `protection` holds `mmap.PROT_*` bits."""

    start: int
    end: int
    protection: int
    shared: bool
    offset: int
    path: bytes


def parse_maps(text: bytes) -> list[Region]:
    found = []
    for line in text.split(b"\n")[:-1]:
        span, flags, offset, _, _, *rest = line.split(None, 5)
        start, _, end = span.partition(b"-")
        rights, shared, path = _PROTECTIONS[flags[:3]], flags.endswith(b"s"), b"".join(rest)
        found.append(Region(int(start, 16), int(end, 16), rights, shared, int(offset, 16), path))
    return found


def format_maps(regions: Iterable[Region]) -> bytes:
    """Every mapping is shown as private, and with no device or inode."""
    return b"".join(
        b"%08x-%08x %bp %08x 00:00 0 %b\n"
        % (start, end, LETTERS[protection], offset, path.replace(b"\n", b"\\012"))
        for start, end, protection, _, offset, path in regions
    )
