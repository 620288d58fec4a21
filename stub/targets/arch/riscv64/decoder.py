"""RISC-V instructions, decoded by their fields. Only jumps, loads and stores are told apart."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch.instructions import Access, RegisterReader
from stub.targets.arch.riscv64 import encoding as rv
from stub.targets.arch.riscv64.registers import FLOAT_NAMES, INTEGER_NAMES
from stub.targets.bits import field, low_bits, signed, signed_field


class Jump(NamedTuple):
    offset: int
    # The register that the offset counts from, if not the instruction's own address.
    base: str | None = None
    links: bool = False


class Branch(NamedTuple):
    offset: int
    taken: Callable[[int, int], bool]
    left: str
    right: str


class Transfer(NamedTuple):
    base: str
    offset: int
    length: int
    reads: bool
    writes: bool
    # The register that it stores, if that is all it does.
    stored: str | None = None
    exclusive: bool = False

    def access(self, read: RegisterReader) -> Access:
        address = low_bits(read(self.base) + self.offset, 64)
        return Access(address, self.length, self.reads, self.writes)


class VectorTransfer(NamedTuple):
    """A load or store whose extent depends on the vector registers."""

    word: int


class Unknown(NamedTuple):
    """An instruction that goes on to the next one, but may touch any memory."""


# None stands for an instruction that neither jumps nor touches memory.
Operation = Jump | Branch | Transfer | VectorTransfer | Unknown | None

_LR, _SC, _LOAD_ACQUIRE, _STORE_RELEASE = 2, 3, 6, 7

_CONDITIONS: dict[int, Callable[[int, int], bool]] = {
    0: operator.eq,
    1: operator.ne,
    4: lambda left, right: signed(left, 64) < signed(right, 64),
    5: lambda left, right: signed(left, 64) >= signed(right, 64),
    6: operator.lt,
    7: operator.ge,
}


def length(code: bytes) -> int | None:
    """The length of the first instruction. None if it is cut short, or its length is reserved."""
    if not code:
        return None
    for mask, pattern, size in ((0x7F, 0x7F, 0), (0x7F, 0x3F, 8), (0x1F, 0x1F, 6), (3, 3, 4)):
        if code[0] & mask == pattern:
            return size if 0 < size <= len(code) else None
    return 2 if len(code) >= 2 else None


def decode(code: bytes) -> Operation:
    size = length(code)
    word = int.from_bytes(code[:size], "little")
    return _compressed(word) if size == 2 else _standard(word) if size == 4 else Unknown()


def is_load_reserved(code: bytes) -> bool:
    return isinstance(found := decode(code), Transfer) and found.exclusive and found.reads


def is_store_conditional(code: bytes) -> bool:
    return isinstance(found := decode(code), Transfer) and found.exclusive and found.writes


def _standard(word: int) -> Operation:
    opcode, function = word & 0x7F, field(word, 14, 12)
    first, second = INTEGER_NAMES[field(word, 19, 15)], INTEGER_NAMES[field(word, 24, 20)]
    links = field(word, 11, 7) != 0
    if opcode in (rv.LOAD, rv.LOAD_FP, rv.STORE, rv.STORE_FP):
        return _load_or_store(word, first)
    if opcode == rv.AMO:
        kind = word >> 27
        reads, writes = kind not in (_SC, _STORE_RELEASE), kind not in (_LR, _LOAD_ACQUIRE)
        return Transfer(first, 0, 1 << function, reads, writes, exclusive=kind in (_LR, _SC))
    if opcode == rv.BRANCH and function in _CONDITIONS:
        return Branch(signed(rv.gather(word, rv.B_TYPE), 13), _CONDITIONS[function], first, second)
    if opcode == rv.JAL:
        return Jump(signed(rv.gather(word, rv.J_TYPE), 21), None, links)
    if opcode == rv.JALR:
        return Jump(signed_field(word, 31, 20), first, links)
    # Operations on cache blocks, and on the shadow stack.
    if opcode in rv.CUSTOM or (opcode, function) in ((rv.MISC_MEM, 2), (rv.SYSTEM, 4)):
        return Unknown()
    return None


def _load_or_store(word: int, base: str) -> Transfer | VectorTransfer | Unknown:
    opcode, width = word & 0x7F, field(word, 14, 12)
    floating = opcode in (rv.LOAD_FP, rv.STORE_FP)
    if floating and width == 4:  # the register file cannot hold a quad
        return Unknown()
    if floating and not 1 <= width <= 3:
        return VectorTransfer(word)
    size = 1 << width % 4
    if opcode in (rv.LOAD, rv.LOAD_FP):
        return Transfer(base, signed_field(word, 31, 20), size, True, False)
    stored = (FLOAT_NAMES if floating else INTEGER_NAMES)[field(word, 24, 20)]
    return Transfer(base, signed(rv.gather(word, rv.S_TYPE), 12), size, False, True, stored)


def _compressed(word: int) -> Operation:
    quadrant, function = word & 3, word >> 13
    if quadrant == 1:
        return _compressed_jump(word)
    if function % 4:
        return _compressed_transfer(word) if quadrant == 0 else _stack_transfer(word)
    if (quadrant, function) == (0, 4):
        return _narrow_transfer(word)
    if (quadrant, function, field(word, 6, 2)) == (2, 4, 0) and (base := field(word, 11, 7)):
        return Jump(0, INTEGER_NAMES[base], links=bool(word >> 12 & 1))
    return None


def _compressed_jump(word: int) -> Jump | Branch | None:
    function = word >> 13
    if function == 5:
        return Jump(signed(rv.gather(word, {12: (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)}), 12))
    if function >= 6:
        offset = signed(rv.gather(word, {12: (8, 4, 3), 6: (7, 6, 2, 1, 5)}), 9)
        return Branch(offset, _CONDITIONS[function - 6], _short_base(word), "zero")
    return None


def _short_base(word: int) -> str:
    return INTEGER_NAMES[8 + field(word, 9, 7)]


def _compressed_size(word: int) -> int:
    return 4 if field(word, 14, 13) == 2 else 8


def _compressed_move(word: int, base: str, offset: int, register: int) -> Transfer:
    stores = bool(word >> 15)
    stored = (FLOAT_NAMES if field(word, 14, 13) == 1 else INTEGER_NAMES)[register]
    size = _compressed_size(word)
    return Transfer(base, offset, size, not stores, stores, stored if stores else None)


def _compressed_transfer(word: int) -> Transfer:
    rest = (2, 6) if _compressed_size(word) == 4 else (7, 6)
    offset = rv.gather(word, {12: (5, 4, 3), 6: rest})
    return _compressed_move(word, _short_base(word), offset, 8 + field(word, 4, 2))


def _stack_transfer(word: int) -> Transfer:
    low = (4, 3, 2, 7, 6) if _compressed_size(word) == 4 else (4, 3, 8, 7, 6)
    offset = rv.gather(word, {12: (5,), (11 if word >> 15 else 6): low})
    return _compressed_move(word, "sp", offset, field(word, 6, 2))


def _narrow_transfer(word: int) -> Transfer:
    """Decode the byte and halfword loads and stores of the Zcb extension."""
    stores, size = bool(word >> 11 & 1), 1 + (word >> 10 & 1)
    offset = rv.gather(word, {6: (0, 1)}) & -size
    stored = INTEGER_NAMES[8 + field(word, 4, 2)] if stores else None
    return Transfer(_short_base(word), offset, size, not stores, stores, stored)
