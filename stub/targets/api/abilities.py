"""What only some targets can do.

A target, a process or a thread has one attribute for each ability, which is None if it lacks that
ability. The caller then refuses the request or does without, so no target implements a refusal.
"""

from collections.abc import Collection, Container, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from stub.targets.api.activity import Count, Usage
from stub.targets.api.requests import Action, Launch, Point, Script, ThreadId
from stub.targets.api.stops import Stop
from stub.targets.arch.registers import Register
from stub.targets.tracing import TracepointReport
from stub.targets.tracing.experiment import Experiment

# These stand for `Process` and `Thread`, which are built on this module.
P = TypeVar("P", covariant=True)
T = TypeVar("T")


class Running(Protocol):
    """Resuming threads, and hearing of their stops."""

    @property
    def wakeup_fd(self) -> int:
        """A descriptor that is readable when `advance` has work to do."""

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        """Apply to each thread that is not in `exclude` the first action that matches it."""

    def interrupt(self) -> None:
        """Make a running thread report a stop, as for Ctrl-C."""

    def advance(self) -> None:
        """Do the work that is due, without waiting, and keep any stops for later."""

    def next_stop(self) -> Stop | None:
        """Advance, and take a stop if there is one. In all-stop mode that halts every thread."""

    def has_news_to_come(self) -> bool:
        """Whether there is a process, or the end of one has yet to be reported."""

    def ended_unheard(self) -> Collection[int]:
        """The processes that have ended, and whose end has yet to be reported."""

    def forget_endings(self, pid: int) -> None:
        """Do not report the end of this process or of its threads."""

    def set_thread_options(self, pattern: ThreadId, report_clone: bool, report_exit: bool) -> None:
        """Choose whether the matching threads stop when they create a thread, and at their exit."""

    def forget_client(self) -> None:
        """Take out the points and requests of a client that has gone."""

    def let_go(self, pid: int) -> None:
        """Detach, with no client. If it has to stay for now, let it run and raise TargetError."""


class Starting(Protocol):
    def launch(self, launch: Launch) -> Stop: ...
    def attach(self, pid: int) -> Stop: ...


class Timing(Protocol):
    def usage(self, thread: ThreadId) -> Usage | None:
        """Where the thread's time has gone, or None if that cannot be found out."""

    def sample_waits(self) -> bool:
        """Note for `usage` what some running threads wait for. Return whether any is running."""


class Switches(Protocol):
    """Doing without some of `MECHANISMS`."""

    @property
    def disabled(self) -> frozenset[str]: ...

    def disable(self, names: frozenset[str]) -> None:
        """Turn these off and all others on, for the points that are set already too."""


class MemoryWriting(Protocol):
    def write_memory(self, address: int, data: bytes) -> None: ...


class ThreadWriting(Protocol):
    def write_registers(self, values: Sequence[tuple[Register, bytes]]) -> None:
        """Write those that differ from what the registers held before the first write."""

    def write_siginfo(self, data: bytes) -> None: ...


class Counting(Protocol):
    def event_counts(self) -> Sequence[Count]: ...

    def count_events(self, events: Sequence[str]) -> None:
        """Count these perf events from 0, and stop counting any others."""

    def mark_counts(self) -> None:
        """End the interval that `Count.latest` covers."""


class Tracing(Protocol):
    """Running a trace experiment, in one process at a time."""

    @property
    def experiment(self) -> Experiment: ...
    def start(self, pid: int) -> None: ...
    def is_running_in(self, pid: int) -> bool: ...
    def reports(self) -> Sequence[TracepointReport]: ...

    def settle(self) -> None:
        """If the run has ended, take it out of the process now, and not at the next resume."""


class PointReport(NamedTuple):
    """What became of a point that the client has asked for."""

    point: Point
    mechanism: str
    hits: int
    # It has stopped a thread so often, and those stops that the client did not see took so long.
    stops: int
    seconds: float
    condition: str
    reason: str


class Points(Protocol):
    """Holding breakpoints, watchpoints and system call catchpoints."""

    def insert_point(self, point: Point, script: Script) -> None: ...
    def remove_point(self, point: Point) -> None: ...
    def catch_syscalls(self, numbers: Container[int] | None) -> None: ...
    def point_reports(self) -> Sequence[PointReport]: ...


class Table(NamedTuple):
    """One `info os` listing."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


class OsInfo(Protocol):
    def os_table(self, name: str) -> Table:
        """An `info os` listing. The empty name gives the list of listings."""


class Caller(Protocol):
    """Runs the program's functions in one thread, where no point can fire and no signal arrive."""

    def call(self, function: int, *arguments: int | bytes) -> int:
        """Bytes are passed as a C string. Raise TargetError if it would not return."""

    def read(self, address: int, length: int) -> bytes:
        """The memory that the functions see, up to the first unreadable byte."""


class StoppedProcess(MemoryWriting, Protocol[P, T]):
    """A process whose threads are all held still, without the client's knowledge."""

    @property
    def process(self) -> P: ...
    @property
    def threads(self) -> Sequence[T]:
        """Every thread that runs in the process's memory."""

    def is_waiting(self, thread: T) -> bool:
        """Whether the thread was stopped while it slept in a system call."""

    def calling(self, thread: T) -> AbstractContextManager[Caller]:
        """Borrow a thread, and give it back with its registers, mask and system call intact."""

    def calling_in_fork(self, thread: T) -> AbstractContextManager[Caller]:
        """Make a trial run in a fork, which can change nothing outside itself and is then ended."""

    def map_code(self, near: int, reach: int) -> int:
        """Map an executable page, all of it within reach of an address. It outlasts trapline."""

    def map_named(self, name: bytes, size: int) -> int:
        """Map private memory that outlasts trapline, and has the name in its region's path."""

    def unmap_code(self, address: int) -> None: ...


class Patching(Protocol[P, T]):
    def stopped(self, pid: int) -> AbstractContextManager[StoppedProcess[P, T]]:
        """Hold every thread of a process still for a while, to run or change its code."""
