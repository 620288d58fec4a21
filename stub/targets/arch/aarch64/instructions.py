"""Where A64 instructions go, and the memory that they touch."""

from collections.abc import Callable

from stub.targets.arch.aarch64 import emulation, scalable, transfers
from stub.targets.arch.aarch64 import encoding as a64
from stub.targets.arch.instructions import (
    Access,
    Effect,
    Flow,
    InstructionSet,
    Loader,
    RegisterReader,
)
from stub.targets.bits import field
from stub.targets.spans import untagged

_LENGTH = 4
_LOAD_OR_STORE = (0x0A000000, 0x08000000)
_SVE, _SME = (0x1E000000, 0x04000000), (0x9E000000, 0x80000000)
# The loads and stores of the ZA array, and those of several vectors at once.
_SME_TRANSFERS = ((0xFE000000, 0xE0000000), (0xFE800000, 0xA0000000))
# `dc zva` and `dc gzva`, which zero a block of memory, without their register field.
_ZERO_BLOCK = (0xD50B7420, 0xD50B7480)


class Aarch64Instructions(InstructionSet):
    max_length = _LENGTH
    is_load_exclusive = staticmethod(a64.is_load_exclusive)
    is_store_exclusive = staticmethod(a64.is_store_exclusive)

    def __init__(self, vector_prefix: str, zeroed_block_size: Callable[[], int | None]) -> None:
        self._vector_prefix = vector_prefix
        self._zeroed_block_size = zeroed_block_size

    def flow(self, code: bytes, pc: int) -> Flow | None:
        if len(code) < _LENGTH:
            return None
        word = a64.first_word(code)
        if bits := a64.distance_field(word):
            target = a64.target(word, pc, *bits) % (1 << 64)
            return Flow(_LENGTH, not a64.matches(word, a64.B), target)
        if field(word, 31, 25) == 0b1101011:  # to a register
            return Flow(_LENGTH, field(word, 23, 21) == 1, opaque=True)
        if a64.matches(word, a64.UDF) or word >> 24 == 0x55:  # 0x55: the returns of PAuth_LR
            return Flow(_LENGTH, False, opaque=True)
        return Flow(_LENGTH, True, opaque=a64.matches(word, a64.EXCEPTION))

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        word = a64.first_word(code)
        if a64.matches(word, _LOAD_OR_STORE):
            transfer = transfers.decode(word, pc, read)
            if transfer is None:
                return None
            return [transfer.access] if transfer.access.length else []
        if word & ~31 in _ZERO_BLOCK and (size := self._zeroed_block_size()):
            address = untagged(transfers.general(read, word & 31))
            return [Access(address - address % size, size, False, True)]
        if a64.matches(word, scalable.TRANSFERS):
            return scalable.accesses(word, read) if self._vector_prefix == "z" else None
        if a64.matches(word, _SVE, _SME):
            return None if a64.matches(word, *_SME_TRANSFERS) else []
        reserved = field(word, 28, 27) == 0
        cache_maintenance = word & 0xFFF80000 == 0xD5080000  # it faults as a load or store would
        return None if reserved or cache_maintenance else []

    def effect(
        self, code: bytes, pc: int, read: RegisterReader, load: Loader, most: int = 0
    ) -> Effect:
        return emulation.effect(a64.first_word(code), pc, read, load, self._vector_prefix)
