"""The x87 control registers, between FXSAVE's forms and the 32-bit ones that gdb shows."""

STACK = 32
STACK_STRIDE = 16
STATUS = 2
TAGS = 4

_VALID, _ZERO, _SPECIAL, _EMPTY = range(4)
_MAX_EXPONENT = 0x7FFF
_INTEGER_BIT = 1 << 63


def load_field(offset: int, mask: int, block: bytearray) -> bytes:
    """The bits `mask` of a 16-bit field."""
    return (_word(block, offset) & mask).to_bytes(4, "little")


def store_field(offset: int, mask: int, block: bytearray, value: bytes) -> None:
    merged = _word(block, offset) & ~mask | _word(value, 0) & mask
    block[offset : offset + 2] = merged.to_bytes(2, "little")


def load_tags(block: bytearray) -> bytes:
    """Rebuild the tag word from the values, since FXSAVE only says which registers are empty."""
    top = _word(block, STATUS) >> 11 & 7
    tags = 0
    # Tags go by physical register, and values by their place on the stack.
    for physical in range(8):
        in_use = block[TAGS] >> physical & 1
        offset = STACK + STACK_STRIDE * ((physical - top) % 8)
        tags |= (_classify(block, offset) if in_use else _EMPTY) << 2 * physical
    return tags.to_bytes(4, "little")


def store_tags(block: bytearray, value: bytes) -> None:
    tags = _word(value, 0)
    block[TAGS] = sum(1 << n for n in range(8) if tags >> 2 * n & 3 != _EMPTY)


def _classify(block: bytearray, offset: int) -> int:
    significand = int.from_bytes(block[offset : offset + 8], "little")
    exponent = _word(block, offset + 8) & _MAX_EXPONENT
    if exponent == significand == 0:
        return _ZERO
    return _VALID if 0 < exponent < _MAX_EXPONENT and significand & _INTEGER_BIT else _SPECIAL


def _word(data: bytes | bytearray, offset: int) -> int:
    return data[offset] | data[offset + 1] << 8
