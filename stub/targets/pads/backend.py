"""What each CPU supplies. Registers go by their numbers in machine code."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from stub.targets.arch.pads import SavedFlags
from stub.targets.bytecode.opcodes import Op
from stub.targets.pads.listing import Label, Listing


class Emitter(Protocol):
    """Writes the instructions of a test. Values are 64 bits wide."""

    # The general registers, in gdb's order.
    general: Sequence[int]
    # Holds a value from one call to the next, as the `source` of an operation.
    temporary: int
    # What the methods may overwrite, `temporary` included.
    scratch: Sequence[int]
    # For the bytecode's stack, bottom first.
    slots: Sequence[int]

    def __init__(self, listing: Listing) -> None: ...

    def move_stack(self, distance: int) -> None:
        """In one instruction. It leaves the flags alone, as `save` and `restore` do."""

    def save(self, register: int, offset: int) -> None: ...
    def restore(self, register: int, offset: int) -> None: ...
    def save_flags(self, offset: int) -> SavedFlags | None: ...
    def restore_flags(self, offset: int) -> None: ...
    def stack_address(self, target: int, offset: int) -> None: ...
    def constant(self, target: int, value: int) -> None: ...
    def move(self, target: int, source: int) -> None: ...

    def load(self, target: int, size: int) -> None:
        """Replace an address with the unsigned value there."""

    def fetch(self, target: int, base: int, offset: int, size: int) -> None:
        """The offset is from -1 to 2047, here and in `store`."""

    def store(self, source: int, base: int, offset: int, size: int) -> None: ...

    def publish(self, source: int, address: int) -> None:
        """Store a word, with the last instruction, and after every earlier access."""

    def try_lock(self, busy: int, address: int) -> None:
        """Make a zero word non-zero, before any later access. It may fail for no reason.

        `busy` holds 1, and turns to 0 with the very instruction that takes the lock.
        """

    def binary(self, op: Op, target: int, source: int) -> None:
        """A divisor is never zero. A shift takes its count modulo 64."""

    def shift(self, op: Op, target: int, count: int) -> None: ...
    def branch(self, register: int, label: Label, *, if_zero: bool) -> None: ...


class Copied(NamedTuple):
    length: int
    is_call: bool = False
    # Why it cannot be overwritten with a jump, though a copy of it works.
    pinned: str | None = None


class Backend(NamedTuple):
    emitter: type[Emitter] | None
    # Add a copy of the instruction that starts the code, which lies at the given address.
    relocate: Callable[[Listing, bytes, int], Copied]
    # Add a jump that changes no register.
    jump: Callable[[Listing, Label | int], None]
    # The same jump, given the distance from its first byte.
    patch: Callable[[int], bytes]
    # Those of some distances whose patch traps if it is entered at any of the given offsets.
    distances: Callable[[range, Sequence[int]], Iterator[int]]
    alignment: int
