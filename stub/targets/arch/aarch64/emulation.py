"""What A64's stores and atomic updates do."""

from stub.targets.arch import atomics
from stub.targets.arch.aarch64 import transfers
from stub.targets.arch.aarch64.encoding import matches
from stub.targets.arch.aarch64.transfers import Transfer, general
from stub.targets.arch.instructions import Effect, Loader, NotEmulated, RegisterReader
from stub.targets.bits import field, low_bits

_LENGTH, _STACK_ALIGNMENT = 4, 16
_STORE_RELEASE = (0x3FFFFC00, 0x089FFC00)
_COMPARE_AND_SWAP = (0x3FA07C00, 0x08A07C00)
_ATOMIC = (0x3F200C00, 0x38200000)
_OPERATIONS = ("add", "clear", "xor", "or", "max", "min", "maxu", "minu", "swap")


def effect(word: int, pc: int, read: RegisterReader, load: Loader, vector_prefix: str) -> Effect:
    transfer = transfers.decode(word, pc, read)
    if transfer is None or not transfer.access.writes:
        raise NotEmulated
    if field(word, 9, 5) == 31 and read("sp") % _STACK_ALIGNMENT:
        raise NotEmulated
    if matches(word, _ATOMIC, _COMPARE_AND_SWAP):
        return _update(word, transfer, read, load, pc + _LENGTH)
    if matches(word, _STORE_RELEASE) and not transfer.access.address % transfer.access.length:
        transfer = transfer._replace(stored=(word & 31,))
    data = _stored(transfer, read, vector_prefix)
    return Effect(pc + _LENGTH, _written_back(word, transfer, read), [transfer.access], data)


def _stored(transfer: Transfer, read: RegisterReader, vector_prefix: str) -> bytes:
    if not transfer.stored:
        raise NotEmulated
    size = transfer.access.length // len(transfer.stored)
    values = (
        read(f"{vector_prefix}{n}") if transfer.from_vectors else general(read, n)
        for n in transfer.stored
    )
    return b"".join(low_bits(value, 8 * size).to_bytes(size, "little") for value in values)


def _written_back(word: int, transfer: Transfer, read: RegisterReader) -> dict[str, int]:
    if transfer.advance is None:
        return {}
    base = field(word, 9, 5)
    if base != 31 and base in transfer.stored and not transfer.from_vectors:
        raise NotEmulated  # CPUs differ in what they store.
    name = "sp" if base == 31 else f"x{base}"
    return {name: low_bits(read(name) + transfer.advance, 64)}


def _update(
    word: int, transfer: Transfer, read: RegisterReader, load: Loader, next_pc: int
) -> Effect:
    first, second = field(word, 20, 16), field(word, 4, 0)

    def swap_if_equal(old: int, expected: int, bits: int) -> int:
        return general(read, second) if old == low_bits(expected, bits) else old

    is_plain = matches(word, _ATOMIC)
    operation = atomics.OPERATIONS[_OPERATIONS[field(word, 15, 12)]] if is_plain else swap_if_equal
    old, done = atomics.update(transfer.access, operation, general(read, first), load, next_pc)
    result = second if is_plain else first
    return done if result == 31 else done._replace(registers={f"x{result}": old})
