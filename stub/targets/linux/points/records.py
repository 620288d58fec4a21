"""What is known of a point. gdb takes points out at every stop, so a record outlasts that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from stub.targets.api.abilities import PointReport
from stub.targets.api.requests import Point, PointKind, Script
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.points.recipes import Conditions, Recipe
from stub.targets.spans import span

if TYPE_CHECKING:
    from stub.targets.linux.points.pads import Built
    from stub.targets.linux.thread import LinuxThread


class Agent(Protocol):
    """Does some work once for each pass of a point, unseen by the client."""

    def act(self, thread: LinuxThread) -> None: ...

    def recipe(self) -> Recipe:
        """For a pad that does the same. Raise NoPad if none can."""


@dataclass(eq=False, slots=True)
class Record:
    point: Point
    script: Script = field(default_factory=Script)
    inserted: bool = False
    # Still true for a while after removal, so that putting the point back costs nothing.
    placed: bool = False
    triggers: tuple[Trigger, ...] = ()
    pad: Built | None = None
    mechanism: str = "none"
    reason: str = ""
    no_pad: str = ""  # why its conditions are not compiled
    hits: int = 0
    misses: int = 0  # times that its conditions were all false, where we saw it
    # trapline's own, and never reported as a breakpoint.
    own: bool = False
    agent: Agent | None = None
    # One of the breakpoints that gdb keeps in the loader and libc for its own use.
    hook: bool = False
    # A breakpoint in a file's code, which goes when the loader unloads that file.
    in_file: bool = False
    # In a shared mapping, where a trap would reach the file and other processes.
    shared: bool = False
    # A watchpoint's bytes as last seen.
    value: bytearray = field(default_factory=bytearray)

    @property
    def is_new(self) -> bool:
        return self.mechanism == "none"

    @property
    def can_be_trap(self) -> bool:
        return self.point.kind is PointKind.BREAK and not self.shared

    @property
    def wants_pad(self) -> bool:
        return bool(self.agent or self.script.conditions) and self.can_be_trap and not self.hook

    def recipe(self) -> Recipe:
        return self.agent.recipe() if self.agent else Conditions(self.script.conditions)

    @property
    def may_be_rewritten(self) -> bool:
        """Looking out for that stops every system call, which a trace of a file's code must not."""
        return not (self.hook or (self.agent and self.in_file and not self.shared))

    @property
    def span(self) -> range:
        """A breakpoint's stated length is only a hint, and is not trusted."""
        kind, address, length = self.point
        return span(address, length if kind.is_watch else len(self.pad.replaces) if self.pad else 1)

    def for_child(self) -> Record:
        """The same point in a forked process, not yet placed."""
        record = Record(self.point, self.script, inserted=True, value=self.value[:])
        record.hook, record.in_file, record.shared = self.hook, self.in_file, self.shared
        return record

    def report(self) -> PointReport:
        condition = "compiled" if self.mechanism == "pad" else "in the stub"
        reason = f"{self.reason}; no pad: {self.no_pad}" if self.no_pad else self.reason
        if not self.script.conditions:
            condition = "-" if self.point.kind.is_watch else "none received"
        return PointReport(self.point, self.mechanism, self.hits, condition, reason)
