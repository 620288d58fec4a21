"""What the x86 instructions that we emulate do. Each function plays one on an `Execution`."""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch.instructions import Access, Loader, NotEmulated, RegisterReader
from stub.targets.arch.x86 import flags, vectors
from stub.targets.arch.x86.operands import DIRECTION_FLAG, Address, Field, Operand
from stub.targets.bits import signed

# Whether the CPU faults on a jump to a higher address depends on its page tables.
_CANONICAL_LIMIT = 1 << 47


class Constant(NamedTuple):
    value: int
    bits: int


class Memory(NamedTuple):
    address: Address
    bits: int


Place = Field | Memory | Constant


class Execution:
    """Collects an instruction's effect. Registers and memory keep reading as they were before."""

    __slots__ = ("accesses", "data", "load", "most", "next_pc", "pc", "read", "registers")

    def __init__(self, pc: int, length: int, read: RegisterReader, load: Loader, most: int) -> None:
        self.pc, self.next_pc = pc, pc + length
        self.read, self.load, self.most = read, load, most
        self.registers: dict[str, int] = {}
        self.accesses: list[Access] = []
        self.data = b""

    def locate(self, address: Address) -> int:
        if (found := address.value(self.pc, self.read)) is None:
            raise NotEmulated
        return found

    def fetch(self, address: int, length: int) -> bytes:
        self.accesses.append(Access(address, length, True, False))
        return self.load(address, length)

    def store(self, address: int, data: bytes) -> None:
        self.accesses.append(Access(address, len(data), False, True))
        self.data = data

    def get(self, place: Place) -> int:
        if isinstance(place, Memory):
            return int.from_bytes(self.fetch(self.locate(place.address), place.bits // 8), "little")
        return place.value(self.read) if isinstance(place, Field) else place.value

    def put(self, place: Place, value: int) -> None:
        mask = (1 << place.bits) - 1
        if isinstance(place, Memory):
            data = (value & mask).to_bytes(place.bits // 8, "little")
            self.store(self.locate(place.address), data)
        elif isinstance(place, Field):
            name, shift, bits = place
            # A write of 32 bits clears the upper half, and a narrower one keeps the rest.
            kept = 0 if bits >= 32 else self.registers.get(name, self.read(name)) & ~(mask << shift)
            self.registers[name] = kept | (value & mask) << shift

    def compute(self, operation: flags.Operation, left: int, right: int, bits: int) -> int:
        result, self.registers["eflags"] = operation(left, right, bits, self.read("eflags"))
        return result

    def holds(self, condition: int) -> bool:
        return flags.holds(condition, self.read("eflags"))

    def go_to(self, address: int) -> None:
        if not 0 <= address < _CANONICAL_LIMIT:
            raise NotEmulated
        self.next_pc = address


Play = Callable[[Execution], None]


def nothing(_: Execution) -> None:
    pass


def move(target: Place, source: Place, run: Execution) -> None:
    run.put(target, run.get(source))


def move_signed(target: Place, source: Place, run: Execution) -> None:
    run.put(target, signed(run.get(source), source.bits))


def load_address(target: Place, address: Address, run: Execution) -> None:
    run.put(target, run.locate(address))


def update(operation: flags.Operation, target: Place, source: Place, run: Execution) -> None:
    run.put(target, run.compute(operation, run.get(target), run.get(source), target.bits))


def compare(operation: flags.Operation, left: Place, right: Place, run: Execution) -> None:
    run.compute(operation, run.get(left), run.get(right), left.bits)


def exchange(first: Place, second: Place, run: Execution) -> None:
    old = run.get(first)
    run.put(first, run.get(second))
    run.put(second, old)


def exchange_and_add(target: Place, source: Place, run: Execution) -> None:
    old = run.get(target)
    run.put(source, old)
    run.put(target, run.compute(flags.add, old, run.get(source), target.bits))


def compare_and_exchange(expected: Field, target: Place, source: Place, run: Execution) -> None:
    """The CPU writes to the memory even if the comparison fails."""
    old = run.get(target)
    if differs := run.compute(flags.subtract, run.get(expected), old, target.bits):
        run.put(expected, old)
    run.put(target, old if differs else run.get(source))


def set_if(condition: int, target: Place, run: Execution) -> None:
    run.put(target, run.holds(condition))


def branch(condition: int | None, distance: int, run: Execution) -> None:
    if condition is None or run.holds(condition):
        run.go_to(run.pc + distance)


def push(sp: Field, source: Place, run: Execution) -> None:
    size, value = sp.bits // 8, run.get(source) % (1 << sp.bits)
    run.store(run.get(sp) - size, value.to_bytes(size, "little"))
    run.put(sp, run.get(sp) - size)


def _popped(sp: Field, run: Execution) -> int:
    run.put(sp, run.get(sp) + sp.bits // 8)
    return int.from_bytes(run.fetch(run.get(sp), sp.bits // 8), "little")


def pop(sp: Field, target: Field, run: Execution) -> None:
    run.put(target, _popped(sp, run))


def call(sp: Field, target: Place, run: Execution) -> None:
    """A constant target counts from the instruction."""
    destination = run.get(target) + (run.pc if isinstance(target, Constant) else 0)
    push(sp, Constant(run.next_pc, sp.bits), run)
    run.go_to(destination)


def return_(sp: Field, run: Execution) -> None:
    run.go_to(_popped(sp, run))


class VectorStore(NamedTuple):
    target: Operand
    number: int
    # The first of the register's bytes that it stores, and what the address must be a multiple of.
    start: int
    alignment: int

    def play(self, run: Execution) -> None:
        size, address = self.target.size, run.locate(self.target.address)
        pieces = self.target.pieces(run.read) if self.target.pieces else [(0, size)]
        if address % self.alignment or len(pieces) != 1:
            raise NotEmulated
        (offset, length), whole = pieces[0], max(size, 16)
        data = vectors.value(self.number, whole, run.read).to_bytes(whole, "little")
        run.store(address + offset, data[self.start + offset :][:length])


class StringMove(NamedTuple):
    """`stos` has a register for its `source`, and `movs` a pointer. A `rep` has a `counter`."""

    size: int
    target: Field
    source: Field
    copies: bool
    counter: Field | None

    def play(self, run: Execution) -> None:
        left = run.get(self.counter) if self.counter else 1
        if not left:
            return
        step = -self.size if run.read("eflags") & DIRECTION_FLAG else self.size
        times = self._times_at_once(left, step, run)
        if self.copies:
            data = run.fetch(self._advance(self.source, step, times, run), times * self.size)
        else:
            data = run.get(self.source).to_bytes(self.size, "little") * times
        run.store(self._advance(self.target, step, times, run), data)
        if self.counter:
            run.put(self.counter, left - times)
        if times < left:
            run.next_pc = run.pc

    def _times_at_once(self, left: int, step: int, run: Execution) -> int:
        """A copy that runs into its own output must read what it has written."""
        lead = (run.get(self.target) - run.get(self.source)) * (step // self.size)
        most = min(run.most, lead) if self.copies and lead > 0 else run.most
        return max(1, min(left, most // self.size))

    def _advance(self, pointer: Field, step: int, times: int, run: Execution) -> int:
        """Return the lowest address of the elements that the pointer has passed."""
        first = run.get(pointer)
        run.put(pointer, first + times * step)
        return min(first, first + (times - 1) * step)
