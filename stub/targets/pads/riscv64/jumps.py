"""Jumps, and jumps whose upper half doubles as a trap."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import cast

from stub.targets.arch.riscv64.encoding import Jump, decode
from stub.targets.pads.listing import Label, Listing, aligned, overlap, signed_range, word
from stub.targets.pads.riscv64.encoding import (
    B_TYPE,
    BRANCH,
    J_TYPE,
    JAL,
    scatter,
    two_sources,
)

_REACH = signed_range(21)
C_EBREAK = 0x9002
# Reserved in RV64GC, and left so by Zcb and Zcmop.
ILLEGAL = frozenset(
    (
        *range(0x0000, 0x0020, 4),  # c.addi4spn of 0
        *range(0x9000, 0xA000, 4),  # the half of a free opcode that Zcb does not use
        *(base | n for base in (0x2001, 0x3001) for n in range(0, 0x80, 4)),  # c.addiw to x0
        *(0x6001 | rd << 7 for rd in range(2, 32) if rd > 15 or rd % 2 == 0),  # c.lui of 0
        # c.lwsp and c.ldsp to x0
        *(base | n for base in (0x4002, 0x5002, 0x6002, 0x7002) for n in range(0, 0x80, 4)),
        0x8002,  # c.jr x0
    )
)
# The bits of the distance that lie in the lower half of the jump.
_FREE_BITS = range(0, 0x10000, 0x1000)


def jump(listing: Listing, target: Label | int) -> None:
    listing.link(target, patch, _REACH, is_branch=True)


def skip_unless(funct3: int, rs1: int, rs2: int) -> bytes:
    """A branch over the next four bytes, on the opposite condition."""
    return two_sources(BRANCH, funct3 ^ 1, rs1, rs2, scatter(8, B_TYPE))


def patch(distance: int) -> bytes:
    return word(JAL | scatter(distance, J_TYPE))


def distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    if not landings:
        return iter(aligned(overlap(span, _REACH), 2))
    return (distance for distance in _punned() if distance in span)


@cache
def _punned() -> list[int]:
    def with_upper(*halves: int) -> list[int]:
        bases = (cast(Jump, decode(word(half << 16 | JAL))).offset for half in halves)
        return sorted(base + low for base in bases for low in _FREE_BITS)

    return with_upper(C_EBREAK) + with_upper(*ILLEGAL)
