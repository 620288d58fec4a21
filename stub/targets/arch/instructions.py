"""What trapline needs to know about a machine instruction."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

# The value of a register, by the name it has in the register file.
RegisterReader = Callable[[str], int]

# How many bytes of code to pass to `past_write` and to `step_targets`.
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
    # The destination, if the instruction is a direct branch or call.
    target: int | None = None
    # True for an indirect branch or call, a return, a system call or a trap.
    opaque: bool = False


class InstructionSet(Protocol):
    max_length: int

    def flow(self, code: bytes, pc: int) -> Flow | None:
        """Describe the instruction at the start of `code`. None if even its length is unknown."""

    def step_targets(self, code: bytes, pc: int, read: RegisterReader) -> list[int] | None:
        """Where to put traps to step the start of `code`, or None to use the kernel's step.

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
        """What the last instruction in `code`, which has just run, wrote into `span`, if anything.

        `pc` is the address that follows `code`. The answer is reliable only with LOOKBACK bytes,
        and misses a call's push. A CPU that stops before a watched access has no need of this.
        """
        return None
