"""Loads and stores, decoded by their fields. The classes are those of the A64 encoding index."""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch.aarch64.encoding import LOAD_LITERAL, target
from stub.targets.arch.instructions import Access, RegisterReader
from stub.targets.bits import field, signed, signed_field
from stub.targets.spans import untagged

# How many registers a load or store of multiple structures moves, by its opcode.
_REGISTER_COUNTS = {0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}
# The modes of addressing that change the base register.
_POST_INDEX, _PRE_INDEX = 1, 3
_SWAP, _LOAD_ACQUIRE = 0b1000, 0b1100


class Transfer(NamedTuple):
    """What a load or store does. The access of a prefetch has length 0."""

    access: Access
    # The registers that it stores, in equal parts, if it is an ordinary store.
    stored: tuple[int, ...] = ()
    from_vectors: bool = False
    # What such a store adds to its base register, if it has write-back.
    advance: int | None = None


def general(read: RegisterReader, number: int) -> int:
    """The value of a general register. Number 31 reads as zero, except as an address's base."""
    return 0 if number == 31 else read(f"x{number}")


def decode(word: int, pc: int, read: RegisterReader) -> Transfer | None:
    """Decode an instruction from the group of loads and stores. None if it is not known."""
    for mask, pattern, decoder in _CLASSES:
        if word & mask == pattern:
            return decoder(_Instruction(word, pc, read))
    return None


def _indexed(transfer: Transfer, mode: int, offset: int) -> Transfer:
    return transfer._replace(advance=offset) if mode in (_POST_INDEX, _PRE_INDEX) else transfer


class _Instruction:
    def __init__(self, word: int, pc: int, read: RegisterReader) -> None:
        self._word = word
        self._pc = pc
        self._read = read
        self._size = field(word, 31, 30)
        self._vector = self._bit(26)
        self._opc = field(word, 23, 22)
        self._loads = self._bit(22)

    def structures(self) -> Transfer | None:
        count = _REGISTER_COUNTS.get(field(self._word, 15, 12))
        size = 16 if self._bit(30) else 8
        return self._move(0, count * size, self._loads) if count else None

    def one_structure(self) -> Transfer:
        count = 2 * field(self._word, 13, 13) + field(self._word, 21, 21) + 1
        scale = field(self._word, 15, 14)
        if scale == 3:  # to all lanes
            scale = field(self._word, 11, 10)
        elif scale == 2 and self._bit(10):
            scale = 3
        return self._move(0, count << scale, self._loads)

    def exclusive(self) -> Transfer:
        """This class also contains the ordered accesses and compare-and-swap."""
        if not self._bit(21):
            return self._move(0, 1 << self._size, self._loads)
        if self._bit(23):
            return self._update(1 << self._size)
        if self._size < 2:
            return self._update(8 << self._size)
        return self._move(0, 2 << self._size, self._loads)

    def literal(self) -> Transfer:
        length = ((4, 8, 16, 0) if self._vector else (4, 8, 4, 0))[self._size]
        address = target(self._word, self._pc, 23, 5)
        return Transfer(Access(untagged(address), length, True, False))

    def ordered_unscaled(self) -> Transfer:
        return self._move(signed_field(self._word, 20, 12), 1 << self._size, self._opc != 0)

    def pair(self) -> Transfer | None:
        if self._size == 3 or (self._size, self._vector, self._loads) == (1, False, False):
            return None  # reserved, or stgp
        size = 4 << (self._size if self._vector else self._size // 2)
        mode, offset = field(self._word, 24, 23), size * signed_field(self._word, 21, 15)
        transfer = self._move(0 if mode == _POST_INDEX else offset, 2 * size, self._loads)
        return _indexed(self._plain(transfer, 0, 10), mode, offset)

    def scaled(self) -> Transfer:
        return self._plain(self._single(field(self._word, 21, 10) << self._scale()), 0)

    def unscaled(self) -> Transfer:
        mode, offset = field(self._word, 11, 10), signed_field(self._word, 20, 12)
        transfer = self._single(0 if mode == _POST_INDEX else offset)
        return _indexed(self._plain(transfer, 0), mode, offset)

    def register_offset(self) -> Transfer:
        index = general(self._read, field(self._word, 20, 16))
        if not self._bit(13):
            index = signed(index, 32) if self._bit(15) else index % (1 << 32)
        return self._plain(self._single(index << self._scale() if self._bit(12) else index), 0)

    def atomic(self) -> Transfer | None:
        operation = field(self._word, 15, 12)
        if operation <= _SWAP:
            return self._update(1 << self._size)
        return self._move(0, 1 << self._size, True) if operation == _LOAD_ACQUIRE else None

    def _bit(self, number: int) -> bool:
        return bool(self._word >> number & 1)

    def _scale(self) -> int:
        return 4 if self._vector and self._opc >= 2 else self._size

    def _single(self, offset: int) -> Transfer:
        if self._vector:
            return self._move(offset, 1 << self._scale(), self._loads)
        prefetches = (self._size, self._opc) == (3, 2)
        return self._move(offset, 0 if prefetches else 1 << self._size, self._opc != 0)

    def _plain(self, transfer: Transfer, *places: int) -> Transfer:
        """Note what an ordinary store stores. `places` locate its register fields."""
        if transfer.access.reads:
            return transfer
        stored = tuple(field(self._word, low + 4, low) for low in places)
        return Transfer(transfer.access, stored, self._vector)

    def _move(self, offset: int, length: int, loads: bool) -> Transfer:
        return Transfer(Access(self._address(offset), length, loads, not loads))

    def _update(self, length: int) -> Transfer:
        return Transfer(Access(self._address(0), length, True, True))

    def _address(self, offset: int) -> int:
        base = field(self._word, 9, 5)
        return untagged(self._read("sp" if base == 31 else f"x{base}") + offset)


# Left out: memory tagging, whole-block copies, and loads whose base must be authenticated first.
_CLASSES: tuple[tuple[int, int, Callable[[_Instruction], Transfer | None]], ...] = (
    (0x3B000000, 0x39000000, _Instruction.scaled),
    (0x3A000000, 0x28000000, _Instruction.pair),
    (0x3B200000, 0x38000000, _Instruction.unscaled),
    (0x3B204C00, 0x38204800, _Instruction.register_offset),
    (0x3F200C00, 0x38200000, _Instruction.atomic),
    (0x3F000000, 0x08000000, _Instruction.exclusive),
    (*LOAD_LITERAL, _Instruction.literal),
    (0x3F200C00, 0x19000000, _Instruction.ordered_unscaled),
    (0xBF000000, 0x0C000000, _Instruction.structures),
    (0xBF000000, 0x0D000000, _Instruction.one_structure),
)
