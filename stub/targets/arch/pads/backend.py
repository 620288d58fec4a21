"""What each CPU supplies to the pad compiler. Registers go by their numbers in machine code."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from stub.targets.arch.pads import SavedFlags
from stub.targets.arch.pads.lines import Line
from stub.targets.arch.pads.listing import JumpForm, Label, Listing
from stub.targets.bytecode.opcodes import Op


class Emitter(Protocol):
    """Adds compiled bytecode to a listing. Values are 64 bits wide. Each CPU has a subclass."""

    listing: Listing
    # The general registers, in gdb's order.
    general: Sequence[int]
    sp: int
    # It keeps its value from one call to the next, so it can be the `source` of an operation.
    temporary: int
    # The registers that the methods may overwrite, `temporary` included.
    scratch: Sequence[int]
    # The registers that hold the bytecode's stack, bottom first.
    slots: Sequence[int]

    def __init__(self, listing: Listing) -> None:
        self.listing = listing

    def name(self, register: int) -> str:
        return self.listing.names[self.general.index(register)]

    def save(self, register: int, offset: int) -> None:
        self.store(register, self.sp, offset, 8)

    def restore(self, register: int, offset: int) -> None:
        self.fetch(register, self.sp, offset, 8)

    def apply(self, op: Op, target: int, value: int) -> None:
        """Like `binary`, with a constant as the second operand."""
        self.constant(self.temporary, value % (1 << 64))
        self.binary(op, target, self.temporary)

    def save_flags(self, offset: int) -> SavedFlags | None:
        """Keep the condition flags on the stack, on a CPU that has any."""
        return None

    def restore_flags(self, offset: int) -> None:
        return None

    def constant(self, target: int, value: int) -> None: ...
    def move(self, target: int, source: int) -> None: ...
    def shift(self, op: Op, target: int, count: int) -> None: ...
    def branch(self, register: int, label: Label, *, if_zero: bool) -> None: ...

    def binary(self, op: Op, target: int, source: int) -> None:
        """The caller rules out a zero divisor. A shift takes its count modulo 64."""

    def stack_address(self, target: int, offset: int) -> None:
        """Set `target`, which may be `sp`, to `sp + offset`, in one instruction."""

    def fetch(self, target: int, base: int, offset: int, size: int) -> None:
        """Load an unsigned value. The offset is from -1 to 2047."""

    def store(self, source: int, base: int, offset: int, size: int) -> None:
        """Like `fetch` and `stack_address`, this must leave the flags alone."""

    def publish(self, source: int, address: int) -> None:
        """Store a word after every earlier access. The store must be the last instruction."""

    def try_lock(self, busy: int, address: int) -> None:
        """Try to make a zero word non-zero, before any later access. It may fail spuriously.

        `busy` holds 1, and must turn to 0 with the very instruction that takes the lock.
        """


class Copied(NamedTuple):
    length: int
    is_call: bool = False
    # Why the original cannot be overwritten with a jump, even though a copy of it works.
    pinned: str | None = None


class Backend(NamedTuple):
    # None if the CPU has detours only.
    emitter: type[Emitter] | None
    # Adds a copy of the first instruction in some code, given the address of that code.
    relocate: Callable[[Listing, bytes, int], Copied]
    jump: JumpForm
    # Every instruction starts at a multiple of this.
    alignment: int
    # Picks from a range the distances whose jump traps if a thread enters it at any of the given
    # offsets. It is None if a jump never covers more than one instruction.
    trapping_distances: Callable[[range, Sequence[int]], Iterator[int]] | None = None
    # Decodes some code from its first byte on, given its address. It is None without an emitter.
    sweep: Callable[[bytes, int], Iterator[Line]] | None = None
    # Encodes a jump that is shorter than the usual one, and reaches only a few bytes.
    short_jump: Callable[[int], bytes] | None = None
