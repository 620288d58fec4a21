"""Why a thread or a process stopped. Signal numbers are the kernel's."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from stub.targets.api.requests import PointKind, ThreadId


@dataclass(frozen=True, slots=True)
class Stop:
    thread: ThreadId


@dataclass(frozen=True, slots=True)
class Signalled(Stop):
    """A signal arrived. Signal 0 is a stop that the client asked for."""

    signal: int


class Stepped(Stop):
    pass


@dataclass(frozen=True, slots=True)
class BreakpointHit(Stop):
    """The PC is at the breakpoint. `kind` is what was asked for, whatever served it."""

    kind: PointKind
    address: int


class WatchHit(NamedTuple):
    kind: PointKind
    address: int


@dataclass(frozen=True, slots=True)
class WatchpointHit(Stop):
    hits: tuple[WatchHit, ...]


@dataclass(frozen=True, slots=True)
class SyscallReached(Stop):
    number: int
    entering: bool


@dataclass(frozen=True, slots=True)
class Spawned(Stop):
    how: Literal["fork", "vfork", "clone"]
    child: ThreadId


class VforkDone(Stop):
    pass


@dataclass(frozen=True, slots=True)
class Execed(Stop):
    path: bytes


class ThreadCreated(Stop):
    pass


@dataclass(frozen=True, slots=True)
class ThreadExited(Stop):
    status: int


@dataclass(frozen=True, slots=True)
class ProcessEnded(Stop):
    """The process exited with `status`, or died of `signal` if that is not 0."""

    status: int
    signal: int


class NothingRunning(Stop):
    """Every thread that the client resumed is gone, so no stop can come."""
