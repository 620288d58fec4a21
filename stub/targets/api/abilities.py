"""Work on a process whose threads are all held still, unseen by the client."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from stub.targets.api.requests import Point

if TYPE_CHECKING:
    from stub.targets.api.target import Process, Thread


class PointReport(NamedTuple):
    """What became of a point that the client has asked for at some time."""

    point: Point
    mechanism: str
    hits: int
    condition: str
    reason: str


class Table(NamedTuple):
    """One `info os` listing."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


class Caller(Protocol):
    """Runs the program's functions in one thread, where no point can fire and no signal arrive."""

    def call(self, function: int, *arguments: int | bytes) -> int:
        """Bytes are passed as a C string. Raise TargetError if it would not return."""

    def read(self, address: int, length: int) -> bytes:
        """The memory that the functions see, up to the first unreadable byte."""


class StoppedProcess(Protocol):
    @property
    def process(self) -> Process: ...
    @property
    def threads(self) -> Sequence[Thread]:
        """All that run in the process's memory."""

    def is_waiting(self, thread: Thread) -> bool:
        """Whether the thread was stopped while it slept in a system call."""

    def calling(self, thread: Thread) -> AbstractContextManager[Caller]:
        """Borrow a thread, and give it back with its registers, mask and system call intact."""

    def calling_in_fork(self, thread: Thread) -> AbstractContextManager[Caller]:
        """Call in a copy of the process that can change nothing outside itself, and is dropped."""

    def map_code(self, near: int, reach: int) -> int:
        """Map an executable page, all of it within reach of an address. It outlasts trapline."""

    def map_named(self, name: bytes, size: int) -> int:
        """Map private memory that outlasts trapline, and has the name in its region's path."""

    def unmap_code(self, address: int) -> None: ...
