"""What is known of a point. gdb takes points out at every stop, so a record outlasts that."""

from dataclasses import dataclass, field

from stub.targets import PointReport
from stub.targets.arch.triggers import Trigger
from stub.targets.requests import Point, Script
from stub.targets.spans import span


@dataclass(eq=False, slots=True)
class Record:
    point: Point
    script: Script = field(default_factory=Script)
    inserted: bool = False
    # Still true for a while after removal, so that putting the point back costs nothing.
    placed: bool = False
    triggers: tuple[Trigger, ...] = ()
    mechanism: str = "none"
    reason: str = ""
    hits: int = 0
    # One of the breakpoints that gdb keeps in the loader and libc for its own use.
    hook: bool = False
    # A breakpoint in a file's code, which goes when the loader unloads that file.
    in_file: bool = False
    # In a shared mapping, where a trap would reach the file and other processes.
    shared: bool = False
    # A watchpoint's bytes as last seen.
    value: bytearray = field(default_factory=bytearray)

    @property
    def span(self) -> range:
        return span(self.point.address, self.point.length)

    def report(self) -> PointReport:
        return PointReport(self.point, self.inserted, self.mechanism, self.reason, self.hits)
