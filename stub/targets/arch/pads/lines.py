"""Instructions as the search for system calls sees them. A CPU's `sweep` gives these."""

from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    INVALID = auto()  # These bytes are no instruction, or none that a compiler would emit.
    NUMBER = auto()  # It puts a constant, the line's `value`, in the register for a call's number.
    ARGUMENT = auto()  # It moves a value to the register of one of a call's arguments.
    PLAIN = auto()  # It does something else, and leaves the register for the number alone.
    PADDING = auto()  # It does nothing.
    OTHER = auto()  # It may change any register, and goes on to the next instruction.
    CALL = auto()  # It calls a function or the kernel, or traps.
    BRANCH = auto()  # It may go to the line's `value`.
    JUMP = auto()  # It always goes there.
    RETURN = auto()
    INDIRECT_JUMP = auto()
    __hash__ = object.__hash__


KEEP_NUMBER = frozenset({Role.ARGUMENT, Role.PLAIN, Role.PADDING, Role.BRANCH})
# A pad can run a copy of these, and control can fall from them to the next instruction.
STRAIGHT = KEEP_NUMBER | {Role.NUMBER, Role.OTHER}
DEAD_ENDS = frozenset({Role.JUMP, Role.RETURN, Role.INDIRECT_JUMP})


class Line(NamedTuple):
    address: int
    role: Role
    value: int = 0
