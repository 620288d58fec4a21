"""Instructions that hold a distance."""

from collections.abc import Iterator, Sequence

from stub.targets.arch.bits import field
from stub.targets.pads.listing import Label, Listing, aligned, overlap, signed_range, word

_B = 0x14000000
_REACH = signed_range(28)


def jump(listing: Listing, target: Label | int) -> None:
    listing.link(target, patch, _REACH, is_branch=True)


def nearby(listing: Listing, opcode: int, label: Label) -> None:
    """Add a conditional branch or the load of a literal."""
    listing.link(label, lambda distance: word(opcode | field(distance, 20, 2) << 5))


def patch(distance: int) -> bytes:
    return word(_B | field(distance, 27, 2))


def distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    """The jump covers one instruction, so there are no landings."""
    return iter(aligned(overlap(span, _REACH), 4))
