"""What is debugged, as the protocol and the monitor commands see it. No packet syntax."""

import os
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from stub.targets.api.abilities import PointReport, StoppedProcess, Table
from stub.targets.api.activity import BlockedCall, Count, Usage
from stub.targets.api.requests import EVERY_THREAD, Action, Launch, Point, Policy, Script, ThreadId
from stub.targets.api.stops import Stop
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register
from stub.targets.formats.maps import Region

if TYPE_CHECKING:
    from stub.targets.tracing.experiment import Tracing


class File(Protocol):
    """An open file. Methods raise OSError."""

    def read(self, offset: int, length: int) -> bytes: ...
    def write(self, offset: int, data: bytes) -> int: ...
    def stat(self) -> os.stat_result: ...
    def close(self) -> None: ...


class FileSystem(Protocol):
    """The files as one process sees them. Methods raise OSError."""

    def open(self, path: bytes, flags: int = os.O_RDONLY, mode: int = 0) -> File: ...
    def stat(self, path: bytes, follow_symlinks: bool) -> os.stat_result: ...
    def readlink(self, path: bytes) -> bytes: ...
    def unlink(self, path: bytes) -> None: ...


class Thread(Protocol):
    """A thread. Its registers and signal can be reached only while it is stopped."""

    report_clone: bool
    report_exit: bool

    @property
    def id(self) -> ThreadId: ...
    @property
    def process(self) -> "Process": ...
    def name_and_core(self) -> tuple[bytes, int | None]: ...
    def regset(self, note: int, size: int) -> bytearray: ...
    def read_registers(self, registers: Sequence[Register]) -> list[bytes]: ...
    def get(self, register: Register) -> int: ...
    def write_register(self, register: Register, value: bytes) -> None: ...
    def read_siginfo(self) -> bytes: ...
    def write_siginfo(self, data: bytes) -> None: ...

    def thread_pointer(self) -> int:
        """The base from which the ABI finds thread-local storage."""

    def own_tid(self) -> int:
        """The id as the program knows it, which differs in a PID namespace."""

    def blocked_call(self) -> BlockedCall | None:
        """The system call that it waits in, or did until it was stopped."""

    def usage(self) -> Usage | None:
        """None if the target keeps no times."""


class Process(Protocol):
    """A process. Memory and regions show the program's bytes and rights, never ours."""

    @property
    def pid(self) -> int: ...
    @property
    def attached(self) -> bool: ...
    @property
    def arch(self) -> Architecture: ...
    @property
    def files(self) -> FileSystem: ...
    def executable(self) -> bytes: ...
    def auxv(self) -> bytes: ...
    def regions(self) -> Sequence[Region]: ...

    def read_memory(self, address: int, length: int) -> bytes:
        """Read up to the first unreadable byte. Raise TargetError if that is the first."""

    def write_memory(self, address: int, data: bytes) -> None: ...
    def insert_point(self, point: Point, script: Script) -> None: ...
    def remove_point(self, point: Point) -> None: ...
    def catch_syscalls(self, numbers: Container[int] | None) -> None: ...
    def point_reports(self) -> Sequence[PointReport]: ...

    def count_events(self, events: Sequence[str]) -> None:
        """Count these perf events from 0, and no others."""

    def event_counts(self) -> Sequence[Count]: ...

    def mark_counts(self) -> None:
        """End the interval that `Count.latest` covers."""


class Target(Protocol):
    """Any number of processes, whose threads run and stop one by one."""

    policy: Policy

    @property
    def wakeup_fd(self) -> int | None:
        """Readable when `advance` has work to do."""

    @property
    def tracing(self) -> "Tracing | None":
        """None if nothing can run."""

    @property
    def processes(self) -> Mapping[int, Process]: ...
    def threads(self, pattern: ThreadId = EVERY_THREAD) -> Sequence[Thread]: ...

    def find_thread(self, pattern: ThreadId) -> Thread | None:
        """The first live thread that matches."""

    def files(self, pid: int) -> FileSystem:
        """The file system of a process, or trapline's own for pid 0."""

    def os_table(self, name: str) -> Table:
        """An `info os` listing. The empty name lists the listings."""

    def launch(self, launch: Launch) -> Stop: ...
    def attach(self, pid: int) -> Stop: ...
    def detach(self, pid: int) -> None: ...
    def kill(self, pid: int) -> None: ...

    def stopped(self, pid: int) -> AbstractContextManager[StoppedProcess]:
        """Hold every thread of a process still for a while, to run or change its code."""

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        """Apply to each thread, but for `exclude`, the first action that matches it."""

    def interrupt(self) -> None:
        """Make a running thread report a stop, as for Ctrl-C."""

    def advance(self) -> None:
        """Do the work that is due, without waiting, and keep any stops for later."""

    def next_stop(self) -> Stop | None:
        """Advance, and take a stop if there is one. In all-stop mode that halts every thread."""

    def has_news_to_come(self) -> bool:
        """Whether there is a process, or the end of one to report."""

    def standing_stops(self) -> Sequence[Stop]:
        """Why each stopped thread stands, latest first. In all-stop mode, halts them all."""

    def forget_client(self) -> None:
        """Take out the points and requests of a client that has gone."""

    def sample_waits(self) -> bool:
        """Note, for `Thread.usage`, what some running threads wait for. False: none runs."""

    def close(self) -> None:
        """Give back what was borrowed from the machine. Call last, with every process left."""
