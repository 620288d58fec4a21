"""Where A64 instructions go, and the memory that they touch."""

from collections.abc import Callable

from stub.targets.arch.aarch64 import transfers
from stub.targets.arch.bits import field, signed_field
from stub.targets.arch.exclusive import sequence_exits
from stub.targets.arch.instructions import Access, Flow, PlainStore, RegisterReader

_LENGTH = 4

# Mask, pattern, the highest and lowest bit of the distance, and whether it can fall through.
_DIRECT_BRANCHES = (
    (0xFC000000, 0x14000000, 25, 0, False),  # b
    (0xFC000000, 0x94000000, 25, 0, True),  # bl
    (0xFF000000, 0x54000000, 23, 5, True),  # b.cond, bc.cond
    (0x7E000000, 0x34000000, 23, 5, True),  # cbz, cbnz
    (0x7E000000, 0x36000000, 18, 5, True),  # tbz, tbnz
    (0x7E000000, 0x74000000, 13, 5, True),  # cb<cond>
)
# dc zva and dc gzva, less the register.
_ZERO_BLOCK = (0xD50B7420, 0xD50B7480)


class Aarch64Instructions:
    max_length = _LENGTH

    def __init__(self, vector_prefix: str, zeroed_block_size: Callable[[], int | None]) -> None:
        self._vector_prefix = vector_prefix
        self._zeroed_block_size = zeroed_block_size

    def flow(self, code: bytes, pc: int) -> Flow | None:
        if len(code) < _LENGTH:
            return None
        word = _word(code)
        for mask, pattern, high, low, falls_through in _DIRECT_BRANCHES:
            if word & mask == pattern:
                target = (pc + _LENGTH * signed_field(word, high, low)) % (1 << 64)
                return Flow(_LENGTH, falls_through, target)
        if field(word, 31, 25) == 0b1101011:  # to a register
            return Flow(_LENGTH, field(word, 23, 21) == 1, opaque=True)
        if word >> 16 == 0 or word >> 24 == 0x55:  # udf, and the returns of PAuth_LR
            return Flow(_LENGTH, False, opaque=True)
        return Flow(_LENGTH, True, opaque=word >> 24 == 0xD4)  # svc, brk and the like

    def step_targets(self, code: bytes, pc: int, read: RegisterReader) -> list[int] | None:
        return sequence_exits(self, _is_load_exclusive, code, pc)

    def is_store_exclusive(self, code: bytes) -> bool:
        return _is_exclusive(_word(code), loads=False)

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        word = _word(code)
        if _is_transfer(word):
            transfer = transfers.decode(word, pc, read)
            if transfer is None:
                return None
            return [transfer.access] if transfer.access.length else []
        if word & ~31 in _ZERO_BLOCK and (size := self._zeroed_block_size()):
            address = transfers.untagged(transfers.general(read, word & 31))
            return [Access(address - address % size, size, False, True)]
        scalable = field(word, 28, 27) == 0  # SVE, SME, and what is reserved for more
        cache_maintenance = word & 0xFFF80000 == 0xD5080000  # it faults as a load or store would
        return None if scalable or cache_maintenance else []

    def plain_store(self, code: bytes, pc: int, read: RegisterReader) -> PlainStore | None:
        transfer = transfers.decode(_word(code), pc, read)
        if transfer is None or not transfer.stored:
            return None
        size = transfer.access.length // len(transfer.stored)
        values = (
            read(f"{self._vector_prefix}{n}")
            if transfer.from_vectors
            else transfers.general(read, n)
            for n in transfer.stored
        )
        data = b"".join((value % (1 << 8 * size)).to_bytes(size, "little") for value in values)
        return PlainStore(transfer.access.address, data, pc + _LENGTH)

    def past_write(self, code: bytes, pc: int, read: RegisterReader, span: range) -> Access | None:
        """A trigger stops a thread before the access, so there is never one to look back at."""
        return None


def _word(code: bytes) -> int:
    """Part of an instruction counts as `udf`."""
    return int.from_bytes(code[:_LENGTH], "little") if len(code) >= _LENGTH else 0


def _is_transfer(word: int) -> bool:
    return word & 0x0A000000 == 0x08000000


def _is_exclusive(word: int, loads: bool) -> bool:
    swaps_pair = word & 0x80200000 == 0x00200000  # casp shares the class
    return word & 0x3FC00000 == 0x08000000 | loads << 22 and not swaps_pair


def _is_load_exclusive(code: bytes) -> bool:
    return _is_exclusive(_word(code), loads=True)
