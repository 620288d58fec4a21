"""The values in x86's vector registers that choose memory: masks, and the indices of a gather."""

from typing import NamedTuple

from stub.targets.arch.instructions import RegisterReader
from stub.targets.arch.x86.operands import Pieces
from stub.targets.bits import field, signed

EVEX = 0x62


def parts(number: int, size: int) -> tuple[str, ...]:
    """The names under which the register file holds a vector of `size` bytes, lowest first."""
    return (f"xmm{number}", f"ymm{number}h", f"zmm{number}h")[: 1 + size // 32]


def value(number: int, size: int, read: RegisterReader) -> int:
    return sum(read(name) << 128 * n for n, name in enumerate(parts(number, size)))


def _top_bits(vector: int, element: int, size: int) -> int:
    return sum((vector >> 8 * element * (n + 1) - 1 & 1) << n for n in range(size // element))


def sign_bits(number: int, element: int, size: int, read: RegisterReader) -> int:
    """The mask that the elements of an xmm or ymm register make with their top bits."""
    return _top_bits(value(number, size, read), element, size)


def mmx_sign_bits(number: int, read: RegisterReader) -> int:
    """The MMX registers are the x87 ones, but their numbers do not turn with the x87 stack."""
    top = field(read("fstat"), 13, 11)
    return _top_bits(read(f"st{(number - top) % 8}"), 1, 8)


class Lanes(NamedTuple):
    """The elements of a gather or scatter, each of which has its own index."""

    lanes: int
    element: int
    index_register: int
    index_size: int
    scale: int
    # A k register under EVEX, and a vector register under VEX.
    mask_register: int
    evex: bool

    @classmethod
    def decode(cls, body: bytes, word_size: int) -> "Lanes":
        """`body` starts with the VEX or EVEX prefix, which holds some of its bits inverted."""
        evex = body[0] == EVEX
        opcode, _, sib = body[4:7] if evex else body[3:6]
        size = 16 << (field(body[3], 6, 5) if evex else field(body[2], 2, 2))
        element, index_size = 4 << (body[2] >> 7), 4 << (opcode & 1)
        index = field(sib, 5, 3) | field(~body[1], 6, 6) << 3
        if evex:
            index |= field(~body[3], 3, 3) << 4
        mask = field(body[3], 2, 0) if evex else field(~body[2], 6, 3)
        if word_size == 4:
            index, mask = index % 8, mask % 8
        lanes = size // max(element, index_size)
        return cls(lanes, element, index, index_size, 1 << (sib >> 6), mask, evex)

    @property
    def mask_names(self) -> tuple[str, ...]:
        if self.evex:
            return (f"k{self.mask_register}",)
        return parts(self.mask_register, self.lanes * self.element)

    def pieces(self, read: RegisterReader) -> Pieces:
        """The CPU clears a lane's mask when it is done, so after a fault only the rest count."""
        if self.evex:
            mask = read(self.mask_names[0])
        else:
            mask = sign_bits(self.mask_register, self.element, self.lanes * self.element, read)
        indices = value(self.index_register, self.lanes * self.index_size, read)
        bits = 8 * self.index_size
        selected = (n for n in range(self.lanes) if mask >> n & 1)
        return [(signed(indices >> bits * n, bits) * self.scale, self.element) for n in selected]
