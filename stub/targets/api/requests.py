"""What a client can ask of a target. Signal numbers are the kernel's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum
from typing import NamedTuple

ALL = -1
ANY = 0


class ThreadId(NamedTuple):
    """One thread or, with ALL or ANY in a field, a pattern for several."""

    pid: int
    tid: int

    def matches(self, thread: "ThreadId") -> bool:
        return self.pid in (ALL, ANY, thread.pid) and self.tid in (ALL, ANY, thread.tid)


EVERY_THREAD = ThreadId(ALL, ALL)


class Motion(Enum):
    CONTINUE = "continue"
    STEP = "step"
    STOP = "stop"


@dataclass(frozen=True, slots=True)
class Action:
    """How to resume the matching threads. A step repeats while the PC is in `step_range`."""

    threads: ThreadId
    motion: Motion
    signal: int = 0
    step_range: range = range(0)


class PointKind(IntEnum):
    BREAK = 0
    HARDWARE_BREAK = 1
    WRITE = 2
    READ = 3
    ACCESS = 4

    @property
    def is_watch(self) -> bool:
        return self >= PointKind.WRITE

    @property
    def command(self) -> str:
        """The gdb command that sets such a point."""
        return ("break", "hbreak", "watch", "rwatch", "awatch")[self]


class Point(NamedTuple):
    """A breakpoint or watchpoint. A breakpoint's length is that of the trap gdb would use."""

    kind: PointKind
    address: int
    length: int

    def describe(self) -> str:
        size = f", {self.length} bytes" if self.kind.is_watch else ""
        return f"{self.kind.command} at {self.address:#x}{size}"


@dataclass(frozen=True, slots=True)
class Script:
    """Agent bytecode for a breakpoint, which is hit if any condition holds or there are none.

    A breakpoint with commands runs them and goes on. With `persistent` it outlasts the client.
    """

    conditions: tuple[bytes, ...] = ()
    commands: tuple[bytes, ...] = ()
    persistent: bool = False


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a program."""

    program: bytes
    # A string is shell text, open to globbing and variables. A tuple is passed exactly.
    arguments: tuple[bytes, ...] | bytes = ()
    wrapper: tuple[bytes, ...] = ()
    use_shell: bool = True
    randomize: bool = False
    directory: bytes | None = None
    # Changes to the environment that trapline was started in. None unsets a variable.
    environment: Mapping[bytes, bytes | None] = field(default_factory=dict)


@dataclass(slots=True)
class Policy:
    """Which events the client wants to hear of. The target deals with the rest itself."""

    # There is a client, or someone else who resumes threads.
    attended: bool = True
    non_stop: bool = False
    forks: bool = False
    vforks: bool = False
    execs: bool = False
    thread_events: bool = False
    nothing_running: bool = False
    # Report a trap instruction that is not one of ours as a breakpoint, with the PC rewound.
    foreign_traps: bool = False
    # Whether one stop may name several watched addresses. If not, each gets a stop of its own.
    several_watch_hits: bool = False
    # Signals delivered without a stop.
    passed_signals: frozenset[int] = frozenset()
    # Signals that may be delivered when the client cannot be asked. None until it says.
    program_signals: frozenset[int] | None = None

    def become(self, other: "Policy") -> None:
        for each in fields(self):
            setattr(self, each.name, getattr(other, each.name))


# What `--disable` and `monitor disable` can turn off.
MECHANISMS = {
    "perf": "perf_event_open; ptrace sets hardware triggers, and /proc counts events",
    "hardware": "hardware triggers of every kind",
    "pads": "conditions compiled into the process; the stub tests them instead",
    "filters": "pads that spare most system calls a stop; every call is followed instead",
    "following": "stopping at every system call while they are few; filters go in at once",
    "kernel-writes": "seeing the kernel write to memory that a trigger watches",
    "rewrites": "seeing the program overwrite a breakpoint",
}
