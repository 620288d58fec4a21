"""Jumps, and jumps whose upper half doubles as a trap."""

from collections.abc import Iterator, Sequence
from functools import cache

from stub.targets.arch.pads.listing import JumpForm
from stub.targets.arch.riscv64.encoding import C_EBREAK, J_TYPE, encode_jump, gather
from stub.targets.bits import signed, signed_range

JUMP = JumpForm(encode_jump, signed_range(21))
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


def trapping_distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    return (distance for distance in _punned() if distance in span)


@cache
def _punned() -> list[int]:
    def with_upper(*halves: int) -> list[int]:
        bases = (signed(gather(half << 16, J_TYPE), 21) for half in halves)
        return sorted(base + low for base in bases for low in _FREE_BITS)

    return with_upper(int.from_bytes(C_EBREAK, "little")) + with_upper(*ILLEGAL)
