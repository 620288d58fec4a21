"""The atomic updates of memory that aarch64 and RISC-V have in common."""

from collections.abc import Callable

from stub.targets.arch.instructions import Access, Effect, Loader, NotEmulated
from stub.targets.bits import low_bits, signed

# It makes the new value from the old one, the instruction's operand, and their width in bits.
Operation = Callable[[int, int, int], int]

OPERATIONS: dict[str, Operation] = {
    "swap": lambda _, operand, __: operand,
    "add": lambda old, operand, _: old + operand,
    "and": lambda old, operand, _: old & operand,
    "clear": lambda old, operand, _: old & ~operand,
    "or": lambda old, operand, _: old | operand,
    "xor": lambda old, operand, _: old ^ operand,
    "min": lambda old, operand, bits: min(signed(old, bits), signed(operand, bits)),
    "max": lambda old, operand, bits: max(signed(old, bits), signed(operand, bits)),
    "minu": lambda old, operand, bits: min(old, low_bits(operand, bits)),
    "maxu": lambda old, operand, bits: max(old, low_bits(operand, bits)),
}


def update(
    access: Access, operation: Operation, operand: int, load: Loader, next_pc: int
) -> tuple[int, Effect]:
    """Return the old value, and the effect but for the register that is to get that."""
    address, size, _, _ = access
    if address % size:
        raise NotEmulated
    old = int.from_bytes(load(address, size), "little")
    data = low_bits(operation(old, operand, 8 * size), 8 * size).to_bytes(size, "little")
    accesses = [access._replace(writes=False), access._replace(reads=False)]
    return old, Effect(next_pc, {}, accesses, data)
