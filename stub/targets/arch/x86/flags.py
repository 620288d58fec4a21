"""Integer arithmetic as x86 does it. Each operation returns its result and the new flags."""

from collections.abc import Callable

CARRY, PARITY, ADJUST, ZERO, SIGN, OVERFLOW = 1, 1 << 2, 1 << 4, 1 << 6, 1 << 7, 1 << 11
_STATUS = CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW
_PARITIES = [0 if byte.bit_count() % 2 else PARITY for byte in range(256)]

# It takes two unsigned operands, their width in bits, and the flags.
Operation = Callable[[int, int, int, int], tuple[int, int]]


def _logical(result: int, bits: int, flags: int) -> tuple[int, int]:
    """The manuals leave the adjust flag undefined here, and the CPUs clear it."""
    flags = flags & ~_STATUS | _PARITIES[result & 0xFF] | result >> bits - 8 & SIGN
    return result, flags if result else flags | ZERO


def _sum(left: int, right: int, exact: int, bits: int, flags: int) -> tuple[int, int]:
    """`exact` is the sum or difference at full width. It shows the carry or borrow at each bit."""
    carries = left ^ right ^ exact
    result, flags = _logical(exact & (1 << bits) - 1, bits, flags)
    carry = carries >> bits & 1
    overflow = carry ^ carries >> bits - 1 & 1
    return result, flags | carry | carries & ADJUST | overflow * OVERFLOW


def add(left: int, right: int, bits: int, flags: int) -> tuple[int, int]:
    return _sum(left, right, left + right, bits, flags)


def subtract(left: int, right: int, bits: int, flags: int) -> tuple[int, int]:
    return _sum(left, right, left - right, bits, flags)


def _count(step: Operation, value: int, bits: int, flags: int) -> tuple[int, int]:
    result, new = step(value, 1, bits, flags)
    return result, new & ~CARRY | flags & CARRY


# Those with one operand ignore the second.
UPDATES: dict[str, Operation] = {
    "add": add,
    "sub": subtract,
    "adc": lambda a, b, bits, flags: _sum(a, b, a + b + (flags & CARRY), bits, flags),
    "sbb": lambda a, b, bits, flags: _sum(a, b, a - b - (flags & CARRY), bits, flags),
    "and": lambda a, b, bits, flags: _logical(a & b, bits, flags),
    "or": lambda a, b, bits, flags: _logical(a | b, bits, flags),
    "xor": lambda a, b, bits, flags: _logical(a ^ b, bits, flags),
    "inc": lambda a, _, bits, flags: _count(add, a, bits, flags),
    "dec": lambda a, _, bits, flags: _count(subtract, a, bits, flags),
    "neg": lambda a, _, bits, flags: subtract(0, a, bits, flags),
    "not": lambda a, _, bits, flags: (~a, flags),
}
COMPARISONS: dict[str, Operation] = {"cmp": subtract, "test": UPDATES["and"]}


def holds(condition: int, flags: int) -> bool:
    """`condition` is the low four bits of the opcode of a `jcc`, `setcc` or `cmovcc`."""
    less = bool(flags & SIGN) != bool(flags & OVERFLOW)
    tested = (OVERFLOW, CARRY, ZERO, CARRY | ZERO, SIGN, PARITY, 0, ZERO)[condition >> 1]
    return (bool(flags & tested) or (less and condition >= 12)) != bool(condition & 1)
