"""Fields of an instruction word, numbered as the CPU manuals do."""


def field(word: int, high: int, low: int) -> int:
    return word >> low & (2 << high - low) - 1


def signed(value: int, bits: int) -> int:
    """The low `bits` bits of `value`, as two's complement."""
    sign = 1 << bits - 1
    return (value + sign) % (2 * sign) - sign


def signed_field(word: int, high: int, low: int) -> int:
    return signed(word >> low, high - low + 1)
