"""Arithmetic on machine words. Bits are numbered from 0, the lowest, as in the CPU manuals."""


def low_bits(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


def signed(value: int, bits: int) -> int:
    """The low `bits` bits of `value`, read as a two's complement number."""
    sign = 1 << bits - 1
    return (value & sign - 1) - (value & sign)


def signed_range(bits: int) -> range:
    return range(-1 << bits - 1, 1 << bits - 1)


def field(word: int, high: int, low: int) -> int:
    return word >> low & (2 << high - low) - 1


def signed_field(word: int, high: int, low: int) -> int:
    return signed(word >> low, high - low + 1)


def pack32(value: int) -> bytes:
    """The low 32 bits of `value`, in little-endian order."""
    return low_bits(value, 32).to_bytes(4, "little")
