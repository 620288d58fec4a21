"""Instructions with a 32-bit displacement, and jumps whose displacement bytes are also traps."""

from collections.abc import Iterator, Sequence

from stub.targets.arch.pads.listing import JumpForm, Label, Listing
from stub.targets.arch.x86.abi import JMP_LENGTH, JMP_REACH, encode_jump
from stub.targets.bits import pack32
from stub.targets.spans import common

JUMP = JumpForm(encode_jump, JMP_REACH)
_INT3 = 0xCC
# One-byte opcodes that 64-bit mode dropped, and that no extension has taken as a prefix.
ILLEGAL = bytes.fromhex("06 07 0e 16 17 1e 1f 27 2f 37 3f 60 61 ce")


def relative(
    listing: Listing, head: bytes, target: Label | int, tail: bytes = b"", *, is_branch: bool
) -> None:
    """Add an instruction that has the displacement of `target` between `head` and `tail`."""
    length = len(head) + 4 + len(tail)
    # In 32-bit mode a displacement wraps around, and so reaches everything.
    reach = range(length - (1 << 31), length + (1 << 31)) if listing.word_size == 8 else None
    listing.link(target, lambda distance: head + pack32(distance - length) + tail, reach, is_branch)


def short_jump(distance: int) -> bytes:
    return b"\xeb" + pack32(distance - 2)[:1]


def jump_if(listing: Listing, condition: int, target: Label | int) -> None:
    relative(listing, bytes((0x0F, 0x80 | condition)), target, is_branch=True)


def trapping_distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    yield from _punned(span, landings, bytes([_INT3]))
    for distance in _punned(span, landings, bytes([_INT3]) + ILLEGAL):
        if any(encode_jump(distance)[offset] != _INT3 for offset in landings):
            yield distance


def _punned(
    span: range, landings: Sequence[int], allowed: bytes, offset: int = 4, base: int = JMP_LENGTH
) -> Iterator[int]:
    """Yield the distances in `span` whose jump has an `allowed` byte at each of `landings`.

    Each call chooses the byte at `offset`. `base` is the distance that the higher bytes give.
    """
    if offset == 0:
        yield base
        return
    unit = 1 << 8 * (offset - 1)
    digits = range(-128, 128) if offset == 4 else range(256)
    for digit in common(digits, range((span.start - base) // unit, -((base - span.stop) // unit))):
        if offset not in landings or digit % 256 in allowed:
            yield from _punned(span, landings, allowed, offset - 1, base + digit * unit)
