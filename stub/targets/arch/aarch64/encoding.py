"""Patterns that recognise A64 instructions, for both following and moving them."""

from stub.targets.bits import field, pack32, signed_field, signed_range

# A mask, and what that mask leaves of every instruction of some kind.
Pattern = tuple[int, int]

B, BL = (0xFC000000, 0x14000000), (0xFC000000, 0x94000000)
B_COND, CBZ, TBZ = (0xFF000000, 0x54000000), (0x7E000000, 0x34000000), (0x7E000000, 0x36000000)
_CB_COND = (0x7E000000, 0x74000000)
LOAD_LITERAL = (0x3B000000, 0x18000000)
# svc, brk and the others that enter the kernel.
EXCEPTION, UDF = (0xFF000000, 0xD4000000), (0xFFFF0000, 0)

# Where each direct branch holds its distance, in instructions: the highest bit and the lowest.
_FIELDS = {B: (25, 0), BL: (25, 0), B_COND: (23, 5), CBZ: (23, 5), TBZ: (18, 5), _CB_COND: (13, 5)}
JUMP_REACH = signed_range(28)


def first_word(code: bytes) -> int:
    """The instruction at the start of `code`. One that is cut short counts as `udf`."""
    return int.from_bytes(code[:4], "little") if len(code) >= 4 else 0


def matches(word: int, *patterns: Pattern) -> bool:
    return any(word & mask == value for mask, value in patterns)


def is_load_exclusive(code: bytes) -> bool:
    """The two patterns, here and for stores, are for one register and for a pair."""
    return matches(first_word(code), (0x3FE00000, 0x08400000), (0xBFE00000, 0x88600000))


def is_store_exclusive(code: bytes) -> bool:
    return matches(first_word(code), (0x3FE00000, 0x08000000), (0xBFE00000, 0x88200000))


def distance_field(word: int) -> tuple[int, int] | None:
    """The bits in which a direct branch holds its distance. None for any other instruction."""
    return next((bits for (mask, value), bits in _FIELDS.items() if word & mask == value), None)


def target(word: int, pc: int, high: int, low: int) -> int:
    return pc + 4 * signed_field(word, high, low)


def encode_jump(distance: int) -> bytes:
    return pack32(B[1] | field(distance, 27, 2))
