"""The memory that the vector extension's loads and stores touch."""

from collections.abc import Iterable
from functools import cache

from stub.targets.arch.instructions import Access, RegisterReader
from stub.targets.arch.riscv64.encoding import STORE_FP
from stub.targets.arch.riscv64.registers import INTEGER_NAMES
from stub.targets.bits import field, low_bits

# The modes of addressing. The other two take their offsets from a vector.
_UNIT_STRIDE, _STRIDED = 0, 2
# The kinds of unit-stride transfer.
_ELEMENTS, _WHOLE_REGISTERS, _MASK, _FAULT_ONLY_FIRST = 0, 0b01000, 0b01011, 0b10000

# Offsets from the base register, with lengths. None for an encoding that is reserved.
_Pieces = Iterable[tuple[int, int]] | None


def accesses(word: int, read: RegisterReader) -> list[Access] | None:
    """What a vector load or store is about to touch. None if that is unknown.

    A fault-only-first load may stop early. All its active elements are listed.
    """
    try:
        register_size = read("vlenb")
    except KeyError:  # the register file has no vectors
        return None
    # Fetch each register once, however many elements it holds.
    if (pieces := _Instruction(word, register_size, cache(read)).pieces()) is None:
        return None
    base, writes = read(INTEGER_NAMES[field(word, 19, 15)]), word & 0x7F == STORE_FP
    return [Access(low_bits(base + at, 64), size, not writes, writes) for at, size in _join(pieces)]


def _join(pieces: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Make one piece of those that follow each other in memory."""
    joined: list[tuple[int, int]] = []
    for offset, length in pieces:
        if joined and sum(joined[-1]) == offset:
            joined[-1] = (joined[-1][0], joined[-1][1] + length)
        else:
            joined.append((offset, length))
    return joined


class _Instruction:
    def __init__(self, word: int, register_size: int, read: RegisterReader) -> None:
        self._word = word
        self._register_size = register_size
        self._read = read
        # The size of an element, or in the indexed forms that of an offset.
        self._width = 1 << field(word, 13, 12)
        self._members = field(word, 31, 29) + 1
        self._source = field(word, 24, 20)

    def pieces(self) -> _Pieces:
        mode = field(self._word, 27, 26)
        if field(self._word, 28, 28):  # reserved for elements of more than 64 bits
            return None
        if mode == _UNIT_STRIDE:
            return self._unit_stride()
        if mode == _STRIDED:
            return self._strided(self._read(INTEGER_NAMES[self._source]))
        return self._indexed()

    def _unit_stride(self) -> _Pieces:
        if self._source in (_ELEMENTS, _FAULT_ONLY_FIRST):
            return self._strided(self._members * self._width)
        if self._source == _WHOLE_REGISTERS:
            return self._rest_of(self._members * self._register_size)
        return self._rest_of((self._read("vl") + 7) // 8) if self._source == _MASK else None

    def _rest_of(self, size: int) -> _Pieces:
        done = self._read("vstart") * self._width
        return [(done, size - done)] if done < size else []

    def _strided(self, stride: int) -> _Pieces:
        return ((n * stride, self._members * self._width) for n in self._active())

    def _indexed(self) -> _Pieces:
        if self._read("vl") * self._width > (32 - self._source) * self._register_size:
            return None
        size = self._members << field(self._read("vtype"), 5, 3)
        return ((self._offset(n), size) for n in self._active())

    def _offset(self, element: int) -> int:
        """The offsets may fill several registers in a row."""
        register, start = divmod(element * self._width, self._register_size)
        return low_bits(self._read(f"v{self._source + register}") >> 8 * start, 8 * self._width)

    def _active(self) -> Iterable[int]:
        """After a fault, `vstart` skips the elements that are done.

        A debugger can put any number in `vl`, so it is cut to the most that a mask can select.
        """
        elements = range(self._read("vstart"), min(self._read("vl"), 8 * self._register_size))
        if field(self._word, 25, 25):
            return elements
        mask = self._read("v0")
        return (n for n in elements if mask >> n & 1)
