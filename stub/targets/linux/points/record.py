"""What is known of one point. gdb takes points out at every stop, and a record outlasts that."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from mmap import PROT_EXEC
from typing import NamedTuple, Protocol

from stub.targets import TargetError
from stub.targets.api.abilities import PointReport
from stub.targets.api.requests import Point, PointKind, Script
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.points.code.pads import Built, Recipe
from stub.targets.linux.tracee import AddressSpace, Reader, is_shared
from stub.targets.spans import common, holding, span


class Location(NamedTuple):
    # It is in a file's code, and goes when the loader unloads that file.
    in_file: bool = False
    # It is in a shared mapping, where a trap would reach the file and other processes.
    shared: bool = False
    # It is one of the breakpoints that gdb keeps in the loader and libc for its own use.
    hook: bool = False


def locate(space: AddressSpace, point: Point) -> Location:
    """Raise TargetError if the point cannot be served. Whether it is a hook is left open."""
    kind, address, length = point
    if denial := space.memory.denial:
        raise TargetError(f"the process cannot be examined: {denial}")
    if address + (length if kind.is_watch else 1) > space.arch.user_limit:
        raise TargetError(f"{address:#x} is not in the program's address space")
    if kind.is_watch:
        if not 0 < length <= MAX_WATCH_LENGTH:
            raise TargetError(f"a watchpoint must cover from 1 to {MAX_WATCH_LENGTH} bytes")
        return Location()
    if kind is PointKind.BREAK and not space.memory.read(address, 1):
        raise TargetError(f"no readable memory at {address:#x}")
    if address % len(space.arch.trap):
        raise TargetError(f"no instruction can begin at {address:#x}")
    regions = space.regions_around_code(address)
    if region := holding(regions, address):
        in_file = region.path.startswith(b"/") and bool(region.protection & PROT_EXEC)
        return Location(in_file, is_shared(region, regions))
    return Location()


class Mechanism(StrEnum):
    NONE = auto()
    TRIGGER = auto()
    TRAP = auto()
    PAD = auto()
    GUARD = auto()


MAX_WATCH_LENGTH = 1 << 30


class Agent(Protocol):
    """Does some work once for each pass of a point, unseen by the client."""

    def act(self, tid: int) -> None: ...

    def recipe(self) -> Recipe:
        """Return the recipe for a pad that does the same, or raise NoPad if none can."""


class Service(NamedTuple):
    """How a point is served, or was when it was last placed."""

    mechanism: Mechanism = Mechanism.NONE
    reason: str = ""
    triggers: tuple[Trigger, ...] = ()
    pad: Built | None = None
    why_no_pad: str = ""
    # Its guard has to stay open, so the program is stepped.
    why_stepped: str = ""


@dataclass(eq=False, slots=True)
class Record:
    """The point table owns what is wanted of the point, and how it is served."""

    point: Point
    script: Script = field(default_factory=Script)
    location: Location = field(default_factory=Location)
    own: bool = False  # It is trapline's own, and is never reported as a breakpoint.
    agent: Agent | None = None
    inserted: bool = False
    service: Service = field(default_factory=Service)
    hits: int = 0
    # This counts the times that it has stopped a thread, whether or not the client heard of that.
    stops: int = 0
    seconds: float = 0.0
    misses: int = 0  # This counts the times that we have seen all of its conditions false.
    _value: bytearray = field(default_factory=bytearray)  # A watchpoint's bytes, as last seen.

    def count_hit(self) -> None:
        self.hits += 1

    def count_stop(self) -> None:
        self.stops += 1

    def count_time(self, seconds: float) -> None:
        self.seconds += seconds

    @property
    def can_be_trap(self) -> bool:
        return self.point.kind is PointKind.BREAK and not self.location.shared

    @property
    def need(self) -> int:
        """How badly the point needs a trigger. A trap is as fast as one, and a guard is not."""
        if not self.inserted or self.location.hook:
            return 0
        return 1 if self.can_be_trap else 2

    @property
    def wants_pad(self) -> bool:
        has_work = bool(self.agent or self.script.conditions)
        return has_work and self.can_be_trap and not self.location.hook

    def recipe(self) -> Recipe:
        return self.agent.recipe() if self.agent else self.script.conditions

    @property
    def may_be_rewritten(self) -> bool:
        """Seeing a rewrite means stopping at each call, too slow for a tracepoint in a file."""
        in_file, shared, hook = self.location
        return not (hook or (self.agent and in_file and not shared))

    @property
    def span(self) -> range:
        """The length that the client gives for a breakpoint is only a hint, and is not used."""
        kind, address, length = self.point
        if kind.is_watch:
            return span(address, length)
        return span(address, len(self.service.pad.replaces) if self.service.pad else 1)

    def remember_value(self, value: bytes | bytearray) -> None:
        self._value = bytearray(value)

    @property
    def was_all_mapped(self) -> bool:
        return len(self._value) == self.point.length

    def has_changed(self, read: Reader, addresses: range) -> bool:
        before, now = self._then_and_now(read, common(addresses, self.span))
        return before != now

    def take_change(self, read: Reader, addresses: range) -> int | None:
        """Bring our copy of these bytes up to date. Return the first address where it was not."""
        part = common(addresses, self.span)
        before, now = self._then_and_now(read, part) if part else (b"", b"")
        if before == now:
            return None
        offset = part.start - self.point.address
        self._value += bytes(max(0, offset - len(self._value)))
        self._value[offset : offset + len(now)] = now
        difference = int.from_bytes(before, "little") ^ int.from_bytes(now, "little")
        return part.start + max(0, (difference & -difference).bit_length() - 1) // 8

    def _then_and_now(self, read: Reader, part: range) -> tuple[bytearray, bytes]:
        now, offset = read(part.start, len(part)), part.start - self.point.address
        return self._value[offset : offset + len(now)], now

    def for_child(self) -> "Record":
        """Return the same point for a forked process."""
        return Record(self.point, self.script, self.location, _value=self._value[:])

    def report(self) -> PointReport:
        mechanism, reason, _, _, why_no_pad, why_stepped = self.service
        if self.script.conditions:
            condition = "compiled" if mechanism is Mechanism.PAD else "in the stub"
        else:
            condition = "-"
        reason += f"; no pad: {why_no_pad}" if why_no_pad else ""
        reason += f"; no guard: {why_stepped}" if why_stepped else ""
        means = "steps" if why_stepped else mechanism.value
        return PointReport(
            self.point, means, self.hits, self.stops, self.seconds, condition, reason
        )
