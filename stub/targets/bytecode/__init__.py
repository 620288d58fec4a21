"""gdb's agent expressions: the conditions and actions of points, run in the stub."""

from typing import Literal, Protocol

from stub.targets import TargetError


class BytecodeError(TargetError):
    """An expression is malformed, or failed while it ran."""


class Unreadable(BytecodeError):
    """An expression has followed a pointer to no memory."""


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
    """What a tracepoint's expressions can use besides."""

    def record_memory(self, address: int, length: int, until_zero: bool) -> None: ...
    def variable(self, number: int) -> int: ...
    def set_variable(self, number: int, value: int) -> None: ...
    def record_variable(self, number: int) -> None: ...


def fetch(machine: Machine, address: int, length: int, at_least: int) -> bytes:
    """Read memory at a value from the stack, which is wider than a 32-bit program's pointers."""
    address &= (1 << 8 * machine.word_size) - 1
    try:
        data = machine.read_memory(address, length)
    except TargetError:
        data = b""
    if len(data) < at_least:
        raise Unreadable(f"cannot read memory at {address + len(data):#x}")
    return data
