"""The memory that SVE's loads and stores touch. A scale is the base 2 logarithm of a size."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from stub.targets.arch.aarch64.encoding import Pattern
from stub.targets.arch.aarch64.transfers import general
from stub.targets.arch.instructions import Access, RegisterReader
from stub.targets.bits import field, low_bits, signed, signed_field
from stub.targets.spans import untagged

TRANSFERS = (0x9E000000, 0x84000000)

_STORES = 0b111
_WORDS, _DOUBLEWORDS = 2, 3
_VECTOR_STATE = (*(f"p{n}" for n in range(16)), *(f"z{n}" for n in range(32)))

# Addresses, with lengths. None for an encoding that is not known.
_Pieces = list[tuple[int, int]] | None


def accesses(word: int, read: RegisterReader) -> list[Access] | None:
    """What an instruction that matches TRANSFERS is about to touch. None if that is unknown.

    A first-fault or non-fault load may stop early. All its active elements are listed.
    """
    decoder = next((each for (mask, value), each in _CLASSES if word & mask == value), None)
    if decoder is _Instruction.prefetch:
        return []
    # In SME's streaming mode the true vectors and their length are hidden, and all read as zero.
    if decoder is None or not any(map(read, _VECTOR_STATE)):
        return None
    if (pieces := decoder(_Instruction(word, read))) is None:
        return None
    writes = field(word, 31, 29) == _STORES
    return [Access(untagged(address), length, not writes, writes) for address, length in pieces]


class _Instruction:
    def __init__(self, word: int, read: RegisterReader) -> None:
        self._word = word
        self._read = read
        self._length = 8 * read("vg")
        # Most classes have the scale of an element in memory here, and then one more small field.
        self._scale = field(word, 24, 23)
        self._option = field(word, 22, 21)

    def prefetch(self) -> _Pieces:
        return []

    def whole_register(self) -> _Pieces:
        size = self._length if self._bit(14) else self._length // 8
        count = signed_field(self._word, 21, 16) << 3 | field(self._word, 12, 10)
        return [(self._base() + count * size, size)]

    def contiguous_load(self) -> _Pieces:
        return self._contiguous(*_load_scales(self._scale, self._option))

    def contiguous_store(self) -> _Pieces:
        return self._contiguous(self._scale, self._option) if self._option >= self._scale else None

    def structures(self) -> _Pieces:
        """The non-temporal forms count as structures of one member."""
        return self._contiguous(self._scale, self._scale, members=self._option + 1)

    def replicated_element(self) -> _Pieces:
        scale, lane_scale = _load_scales(self._scale, field(self._word, 14, 13))
        address = self._base() + (field(self._word, 21, 16) << scale)
        return [(address, 1 << scale)] if self._active(lane_scale) else []

    def replicated_block(self) -> _Pieces:
        size = 16 << self._option
        offset = self._immediate() * size if self._bit(13) else self._index() << self._scale
        lanes = (n for n in self._active(self._scale) if n << self._scale < size)
        return _runs(self._base() + offset, 1 << self._scale, lanes)

    def narrow_offsets(self, lane_scale: int, sign_bit: int) -> _Pieces:
        """A gather or scatter that takes only the low 32 bits of each lane."""
        extend = signed if self._bit(sign_bit) else low_bits
        return self._from_base(extend(lane, 32) for lane in self._lanes(16, lane_scale))

    def wide_offsets(self) -> _Pieces:
        return self._from_base(self._lanes(16, _DOUBLEWORDS))

    def bases_and_immediate(self, lane_scale: int) -> _Pieces:
        return self._from_bases(lane_scale, field(self._word, 20, 16) << self._scale)

    def bases_and_register(self, lane_scale: int) -> _Pieces:
        return self._from_bases(lane_scale, self._index())

    def _contiguous(self, scale: int, lane_scale: int, members: int = 1) -> _Pieces:
        size = members << scale
        if self._bit(15) and self._bit(13):
            offset = self._immediate() * (self._length >> lane_scale) * size
        else:
            offset = self._index() << scale
        return _runs(self._base() + offset, size, self._active(lane_scale))

    def _from_base(self, offsets: Iterable[int]) -> _Pieces:
        base, shift = self._base(), self._scale if self._bit(21) else 0
        return [(base + (offset << shift), 1 << self._scale) for offset in offsets]

    def _from_bases(self, lane_scale: int, offset: int) -> _Pieces:
        return [(base + offset, 1 << self._scale) for base in self._lanes(5, lane_scale)]

    def _active(self, lane_scale: int) -> list[int]:
        """A predicate has a bit for each byte of a vector. The lowest of a lane's bits decides."""
        predicate = self._read(f"p{field(self._word, 12, 10)}")
        return [n for n in range(self._length >> lane_scale) if predicate >> (n << lane_scale) & 1]

    def _lanes(self, place: int, lane_scale: int) -> list[int]:
        """The active lanes of the vector whose number starts at the bit `place`."""
        vector, bits = self._read(f"z{field(self._word, place + 4, place)}"), 8 << lane_scale
        return [low_bits(vector >> bits * n, bits) for n in self._active(lane_scale)]

    def _base(self) -> int:
        number = field(self._word, 9, 5)
        return self._read("sp" if number == 31 else f"x{number}")

    def _index(self) -> int:
        return general(self._read, field(self._word, 20, 16))

    def _immediate(self) -> int:
        return signed_field(self._word, 19, 16)

    def _bit(self, number: int) -> bool:
        return bool(self._word >> number & 1)


def _load_scales(high: int, low: int) -> tuple[int, int]:
    """The scales in memory and in the register. A load that extends the sign has both inverted."""
    return (high, low) if low >= high else (3 - high, 3 - low)


def _runs(start: int, size: int, lanes: Iterable[int]) -> _Pieces:
    """One piece for each run of adjacent lanes."""
    bits = f"{sum(1 << n for n in lanes):b}"[::-1]
    return [(start + run.start() * size, len(run[0]) * size) for run in re.finditer("1+", bits)]


def _pattern(text: str) -> Pattern:
    """Read bits 31 to 29, 24 and 23, 22 and 21, 20, and 15 to 13. An `x` stands for any value."""
    places = (31, 30, 29, 24, 23, 22, 21, 20, 15, 14, 13)
    bits = zip(places, text.replace(" ", ""), strict=True)
    fixed = {place: int(bit) for place, bit in bits if bit != "x"}
    return sum(1 << place for place in fixed), sum(bit << place for place, bit in fixed.items())


# The first match counts. Left out: the forms of SVE2.1 whose elements have 128 bits.
_DECODERS: dict[str, Callable[[_Instruction], _Pieces]] = {
    "1x0 00 x1 x 0xx": _Instruction.prefetch,
    "1x0 xx 00 x 111": _Instruction.prefetch,
    "100 11 1x x 0xx": _Instruction.prefetch,
    "100 xx 00 x 110": _Instruction.prefetch,
    "110 00 11 x 1xx": _Instruction.prefetch,
    # Gathers into lanes of 32 bits, and the loads that share their group.
    "100 11 0x x 0x0": _Instruction.whole_register,
    "100 xx 1x x 1xx": _Instruction.replicated_element,
    "100 xx xx x 0xx": partial(_Instruction.narrow_offsets, lane_scale=_WORDS, sign_bit=22),
    "100 xx 00 x 10x": partial(_Instruction.bases_and_register, lane_scale=_WORDS),
    "100 xx 01 x 1xx": partial(_Instruction.bases_and_immediate, lane_scale=_WORDS),
    # Contiguous loads.
    "101 xx 0x x 000": _Instruction.replicated_block,
    "101 xx 0x 0 001": _Instruction.replicated_block,
    "101 xx xx x 01x": _Instruction.contiguous_load,
    "101 xx xx x 101": _Instruction.contiguous_load,
    "101 xx xx x 110": _Instruction.structures,
    "101 xx xx 0 111": _Instruction.structures,
    # Gathers into lanes of 64 bits.
    "110 xx xx x 0xx": partial(_Instruction.narrow_offsets, lane_scale=_DOUBLEWORDS, sign_bit=22),
    "110 xx 00 x 1x0": partial(_Instruction.bases_and_register, lane_scale=_DOUBLEWORDS),
    "110 xx 01 x 1xx": partial(_Instruction.bases_and_immediate, lane_scale=_DOUBLEWORDS),
    "110 xx 1x x 1xx": _Instruction.wide_offsets,
    # Contiguous stores.
    "111 11 0x x 0x0": _Instruction.whole_register,
    "111 xx xx x 010": _Instruction.contiguous_store,
    "111 xx xx 0 111": _Instruction.contiguous_store,
    "111 xx xx x 011": _Instruction.structures,
    "111 xx xx 1 111": _Instruction.structures,
    # Scatters.
    "111 xx 00 x 001": partial(_Instruction.bases_and_register, lane_scale=_DOUBLEWORDS),
    "111 xx 10 x 001": partial(_Instruction.bases_and_register, lane_scale=_WORDS),
    "111 xx 0x x 1x0": partial(_Instruction.narrow_offsets, lane_scale=_DOUBLEWORDS, sign_bit=14),
    "111 xx 1x x 1x0": partial(_Instruction.narrow_offsets, lane_scale=_WORDS, sign_bit=14),
    "111 xx 0x x 101": _Instruction.wide_offsets,
    "111 xx 10 x 101": partial(_Instruction.bases_and_immediate, lane_scale=_DOUBLEWORDS),
    "111 xx 11 x 101": partial(_Instruction.bases_and_immediate, lane_scale=_WORDS),
}
_CLASSES = tuple((_pattern(text), decoder) for text, decoder in _DECODERS.items())
