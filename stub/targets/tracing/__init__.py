"""Tracepoints, as far as they depend on neither the CPU nor the kernel."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Actions(NamedTuple):
    """What goes into one frame."""

    # A bit for each register, by its number.
    registers: int = 0
    # Agent bytecode, run for what it records and assigns.
    expressions: tuple[bytes, ...] = ()


@dataclass(eq=False, slots=True)
class Tracepoint:
    """One location. A tracepoint with several has the same number at each."""

    number: int
    address: int
    enabled: bool = True
    step_count: int = 0
    pass_count: int = 0
    # For `ftrace`, how many bytes the client expects a jump to cover.
    fast_length: int | None = None
    condition: bytes = b""
    at_hit: Actions = field(default_factory=Actions)
    at_step: Actions = field(default_factory=Actions)
    # False while more actions are to come.
    complete: bool = True
    # The text in which the client defined it, which is kept to be listed for the next client.
    description: list[tuple[bytes, bytes]] = field(default_factory=list)


class Variable(NamedTuple):
    name: bytes
    initial: int = 0

    @property
    def is_clock(self) -> bool:
        """We know the clock by its name. Announcing it would cost every connection a round trip."""
        return self.name == b"trace_timestamp"


class Tally(Enum):
    VARIABLE = auto()
    HITS = auto()
    BYTES = auto()


# A 64-bit number that changes during a run: of a variable, by its number, or of a tracepoint.
Counted = tuple[Tally, int | Tracepoint]
Counts = Counter[Counted]


class Cause(Enum):
    NOT_RUN = auto()
    REQUEST = auto()
    FULL = auto()
    DISCONNECTED = auto()
    PASS_COUNT = auto()
    ERROR = auto()


class Ending(NamedTuple):
    """Why no trace is running."""

    cause: Cause
    tracepoint: int = 0
    error: str = ""


class TracepointReport(NamedTuple):
    """How a tracepoint is served. `stops` counts the passes that the stub had to handle."""

    number: int
    address: int
    mechanism: str
    hits: int
    stops: int
    why_no_pad: str
