"""What every target has, as the protocol and the monitor commands see it."""

import os
from collections.abc import Mapping, Sequence
from typing import NoReturn, Protocol

from stub.targets import TargetError
from stub.targets.api import abilities
from stub.targets.api.activity import BlockedCall
from stub.targets.api.requests import EVERY_THREAD, Policy, ThreadId
from stub.targets.api.stops import Stop
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register
from stub.targets.formats.maps import Region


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

    @property
    def id(self) -> ThreadId: ...
    @property
    def process(self) -> "Process": ...
    @property
    def writing(self) -> abilities.ThreadWriting | None: ...
    def name_and_core(self) -> tuple[bytes, int | None]: ...
    def regset(self, note: int, size: int) -> bytearray: ...
    def read_registers(self, registers: Sequence[Register]) -> list[bytes]: ...
    def get(self, register: Register) -> int: ...
    def read_siginfo(self) -> bytes: ...

    def thread_pointer(self) -> int:
        """The base from which the ABI finds thread-local storage."""

    def own_tid(self) -> int:
        """The id as the program knows it, which differs in a PID namespace."""

    def blocked_call(self) -> BlockedCall | None:
        """The system call that the thread is blocked in, or was blocked in when it was stopped."""


class Process(Protocol):
    """A process. Its memory and regions are shown without the changes that trapline has made."""

    @property
    def pid(self) -> int: ...
    @property
    def attached(self) -> bool: ...
    @property
    def arch(self) -> Architecture: ...
    @property
    def files(self) -> FileSystem: ...
    @property
    def writing(self) -> abilities.MemoryWriting | None: ...
    @property
    def points(self) -> abilities.Points | None: ...
    @property
    def counting(self) -> abilities.Counting | None: ...
    def executable(self) -> bytes: ...
    def auxv(self) -> bytes: ...
    def regions(self) -> Sequence[Region]: ...

    def read_memory(self, address: int, length: int) -> bytes:
        """Read up to the first unreadable byte. Raise TargetError if that is the first."""


class Target(Protocol):
    """Any number of processes, whose threads stop one by one."""

    policy: Policy
    # This completes "the target is ...", to tell the user why an ability is missing.
    description: str

    @property
    def running(self) -> abilities.Running | None: ...
    @property
    def starting(self) -> abilities.Starting | None: ...
    @property
    def switches(self) -> abilities.Switches | None: ...
    @property
    def timing(self) -> abilities.Timing | None: ...
    @property
    def tracing(self) -> abilities.Tracing | None: ...
    @property
    def patching(self) -> abilities.Patching[Process, Thread] | None: ...
    @property
    def os_info(self) -> abilities.OsInfo | None: ...
    @property
    def processes(self) -> Mapping[int, Process]: ...
    def threads(self, pattern: ThreadId = EVERY_THREAD) -> Sequence[Thread]: ...
    def detach(self, pid: int) -> None: ...
    def kill(self, pid: int) -> None: ...

    def files(self, pid: int) -> FileSystem:
        """The file system of a process, or trapline's own for pid 0."""

    def standing_stops(self) -> Sequence[Stop]:
        """Why each stopped thread stopped, latest first. In all-stop mode, this halts them all."""

    def close(self) -> None:
        """Give back what was borrowed from the machine. Call it after leaving every process."""


def refuse(target: Target, doing: str) -> NoReturn:
    """Turn down a request that needs an ability which the target lacks."""
    raise TargetError(f"cannot {doing}: the target is {target.description}")
