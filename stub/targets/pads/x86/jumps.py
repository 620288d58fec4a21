"""Instructions with a 32-bit displacement, and displacements that double as traps."""

from collections.abc import Iterator, Sequence
from functools import partial

from stub.targets.pads.listing import Label, Listing, overlap, word

_JMP = b"\xe9"
_JMP_LENGTH = 5
_INT3 = 0xCC
# One-byte opcodes that 64-bit mode dropped, and that no extension has taken as a prefix.
ILLEGAL = bytes.fromhex("06 07 0e 16 17 1e 1f 27 2f 37 3f 60 61 ce")


def relative(
    listing: Listing, head: bytes, target: Label | int, tail: bytes = b"", *, is_branch: bool
) -> None:
    """Add an instruction that has the displacement of `target` between `head` and `tail`."""
    length = len(head) + 4 + len(tail)
    # In 32-bit mode a displacement wraps around, and so reaches everything.
    reach = _reach(length) if listing.arch.word_size == 8 else None
    listing.link(target, partial(_encode, head, tail), reach, is_branch=is_branch)


def jump(listing: Listing, target: Label | int) -> None:
    relative(listing, _JMP, target, is_branch=True)


def jump_if(listing: Listing, condition: int, target: Label | int) -> None:
    relative(listing, bytes((0x0F, 0x80 | condition)), target, is_branch=True)


def patch(distance: int) -> bytes:
    return _encode(_JMP, b"", distance)


def distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    span = overlap(span, _reach(_JMP_LENGTH))
    yield from _punned(span, landings, bytes([_INT3]))
    if landings:
        for distance in _punned(span, landings, bytes([_INT3]) + ILLEGAL):
            if any(patch(distance)[offset] != _INT3 for offset in landings):
                yield distance


def _punned(
    span: range, landings: Sequence[int], allowed: bytes, offset: int = 4, base: int = _JMP_LENGTH
) -> Iterator[int]:
    """Choose the byte at `offset` in the jump, then the lower ones. The higher sum to `base`."""
    if offset == 0:
        yield base
        return
    unit = 1 << 8 * (offset - 1)
    digits = range(-128, 128) if offset == 4 else range(256)
    for digit in overlap(digits, range((span.start - base) // unit, -((base - span.stop) // unit))):
        if offset not in landings or digit % 256 in allowed:
            yield from _punned(span, landings, allowed, offset - 1, base + digit * unit)


def _encode(head: bytes, tail: bytes, distance: int) -> bytes:
    return head + word(distance - len(head) - 4 - len(tail)) + tail


def _reach(length: int) -> range:
    return range(length - (1 << 31), length + (1 << 31))
