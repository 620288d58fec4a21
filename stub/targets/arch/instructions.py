"""What trapline needs to know about a machine instruction."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

# The value of a register, by the name it has in the register file.
RegisterReader = Callable[[str], int]

LOOKBACK = 64
LOOKAHEAD = 80


class Access(NamedTuple):
    """Memory that one execution of an instruction touches."""

    address: int
    length: int
    reads: bool
    writes: bool


class PlainStore(NamedTuple):
    """An instruction whose whole effect is to write `data` and go on to `next_pc`."""

    address: int
    data: bytes
    next_pc: int


class Flow(NamedTuple):
    """Where control can go from an instruction, whatever the registers hold."""

    length: int
    # Whether control can come to the next instruction: at once, or when a call returns.
    falls_through: bool
    # Of a direct branch or call.
    target: int | None = None
    # An indirect branch or call, a return, a system call or a trap.
    opaque: bool = False


class InstructionSet(Protocol):
    max_length: int

    def flow(self, code: bytes, pc: int) -> Flow | None:
        """For the instruction at the start of `code`. None if even its length is unknown."""

    def step_targets(self, code: bytes, pc: int, read: RegisterReader) -> list[int] | None:
        """Where traps must go to step the start of `code`. None: the kernel's single step will do.

        A sequence from a load-exclusive to its store-exclusive is one step, because a stop
        inside makes the store fail. `code` holds LOOKAHEAD bytes, where there are so many.
        """
        return None

    def is_store_exclusive(self, code: bytes) -> bool:
        return False

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        """What the instruction at the start of `code` is about to touch. None if unknown."""

    def plain_store(self, code: bytes, pc: int, read: RegisterReader) -> PlainStore | None:
        """The effect of the instruction at the start of `code`, if it is only a store."""

    def past_write(self, code: bytes, pc: int, read: RegisterReader, span: range) -> Access | None:
        """The write into `span` by the instruction that ends `code`, just run, if it made one.

        `pc` is the address that follows `code`. Decoding backwards is sure only given LOOKBACK
        bytes, and cannot see a call's push.
        """
        return None
