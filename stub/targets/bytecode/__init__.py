"""gdb's agent expressions: the conditions and actions of points, run in the stub."""

from typing import Literal, Protocol

from stub.targets import TargetError


class BytecodeError(TargetError):
    """An expression is malformed, or failed while it ran."""


class Unreadable(BytecodeError):
    """An expression has tried to read memory that is not mapped."""


class Machine(Protocol):
    """The stopped thread that an expression looks at."""

    @property
    def byte_order(self) -> Literal["little", "big"]: ...
    @property
    def word_size(self) -> int: ...

    def register(self, number: int) -> int:
        """A register's value. Raise TargetError if there is no such register."""

    def read_memory(self, address: int, length: int) -> bytes:
        """May return fewer bytes than asked, or raise TargetError."""

    def output(self, data: bytes) -> None: ...


class TraceMachine(Machine, Protocol):
    """The further operations that a tracepoint's expressions can use."""

    def record_memory(self, address: int, length: int, until_zero: bool) -> None: ...
    def variable(self, number: int) -> int: ...
    def set_variable(self, number: int, value: int) -> None: ...
    def record_variable(self, number: int) -> None: ...


def fetch(machine: Machine, address: int, length: int, at_least: int) -> bytes:
    """Read memory, first cutting the 64-bit address down to the size of the program's pointers."""
    address &= (1 << 8 * machine.word_size) - 1
    try:
        data = machine.read_memory(address, length)
    except TargetError:
        data = b""
    if len(data) < at_least:
        raise Unreadable(f"cannot read memory at {address + len(data):#x}")
    return data
