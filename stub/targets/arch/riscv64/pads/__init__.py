"""Pads and detours for riscv64."""

from collections.abc import Iterator, Sequence
from functools import cache

from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.pads.listing import JumpForm
from stub.targets.arch.riscv64.encoding import C_EBREAK, ILLEGAL, J_TYPE, encode_jump, gather
from stub.targets.arch.riscv64.pads.emitter import Riscv64Emitter
from stub.targets.arch.riscv64.pads.relocator import relocate
from stub.targets.arch.riscv64.pads.sweep import sweep
from stub.targets.bits import signed, signed_range

# The bits of the distance that lie in the lower half of the jump.
_FREE_BITS = range(0, 0x10000, 0x1000)


def _trapping_distances(span: range, landings: Sequence[int]) -> Iterator[int]:
    return (distance for distance in _punned() if distance in span)


@cache
def _punned() -> list[int]:
    """The distances that make the upper half of a jump a trap or, failing that, illegal."""

    def with_upper(*halves: int) -> list[int]:
        bases = (signed(gather(half << 16, J_TYPE), 21) for half in halves)
        return sorted(base + low for base in bases for low in _FREE_BITS)

    return with_upper(int.from_bytes(C_EBREAK, "little")) + with_upper(*ILLEGAL)


_JUMP = JumpForm(encode_jump, signed_range(21))
BACKEND = Backend(Riscv64Emitter, relocate, _JUMP, 2, _trapping_distances, sweep)
