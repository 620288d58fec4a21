"""One address space, and the threads that run in it. A vfork child shares its parent's."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise
from mmap import PROT_EXEC, PROT_WRITE
from operator import attrgetter
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.formats.maps import Region
from stub.targets.linux.kernel import procfs
from stub.targets.linux.tracee.descriptors import Descriptors
from stub.targets.linux.tracee.thread import Tracee
from stub.targets.linux.tracee.tracer import Tracer
from stub.targets.linux.tracee.traps import Traps
from stub.targets.spans import holding, overlapping, pages, span

_PATH, _SHARED = attrgetter("path"), attrgetter("shared")


class Guard(NamedTuple):
    """Pages to which the program has given `protection`. While closed, they lack `denied`."""

    start: int
    end: int
    protection: int
    denied: int

    def describe(self) -> str:
        return f"the guard on {self.end - self.start} bytes at {self.start:#x}"


def is_shared(region: Region, regions: Sequence[Region]) -> bool:
    """Whether a trap would reach others or, by copying the page, cut it off from their writes."""
    if region.shared or region.path.startswith(b"/memfd:"):
        return True
    return region.path.startswith(b"/") and region.path in map(_PATH, filter(_SHARED, regions))


def follows_file(region: Region) -> bool:
    """A private mapping follows its file too, but a writable one is the program's own data."""
    return region.shared or (region.path[:1] == b"/" and not region.protection & PROT_WRITE)


def unguarded(regions: Iterable[Region], closed: Sequence[Guard]) -> list[Region]:
    """Return the regions as the program made them, given the sorted guards that are closed."""
    found: list[Region] = []
    for region in regions:
        cuts = {region.start, region.end}
        for guard in overlapping(closed, range(region.start, region.end)):
            cuts |= {max(guard.start, region.start), min(guard.end, region.end)}
        for start, end in pairwise(sorted(cuts)):
            over = holding(closed, start)
            offset = region.offset + (start - region.start if region.path[:1] == b"/" else 0)
            protection = over.protection if over else region.protection
            part = Region(start, end, protection, region.shared, offset, region.path)
            if found and (over or holding(closed, start - 1)) and _continues(found[-1], part):
                part = found.pop()._replace(end=end)
            found.append(part)
    return found


def _continues(a: Region, b: Region) -> bool:
    same_place = a.path[:1] != b"/" or b.offset == a.offset + a.end - a.start
    same_kind = (a.protection, a.shared, a.path) == (b.protection, b.shared, b.path)
    return a.end == b.start and same_kind and same_place


class Sight(Enum):
    """Which of the program's changes to its mappings we hear of."""

    NONE = auto()
    UNDER_POINTS = auto()
    ALL = auto()


class AddressSpace:
    """`memory` is what is really there. `read` and `regions` hide our traps and guards."""

    def __init__(self, tracer: Tracer, arch: Architecture, tid: int) -> None:
        self.tracer = tracer
        self.arch = arch
        self.threads: dict[Tracee, None] = {}
        self.memory = procfs.Memory(tid)
        self._maps = procfs.Maps(tid)
        self.descriptors = Descriptors()
        self.traps = Traps(self.memory)
        self.read = self.traps.read
        self.closed_guards: set[Guard] = set()
        self._regions: list[Region] = []
        self._regions_are_fresh = False
        # The regions that hold points are as they were, whatever has happened elsewhere.
        self._hold_under_points = False
        self._sight = Sight.NONE
        self._heap_end: int | None = None

    def add(self, tracee: Tracee) -> None:
        self.threads[tracee] = None

    def remove(self, tracee: Tracee) -> None:
        self.threads.pop(tracee, None)
        if not self.threads:
            self.memory.close()
            self._maps.close()

    def running(self) -> list[Tracee]:
        return [tracee for tracee in self.tracer.running if tracee in self.threads]

    def in_user_code(self) -> list[Tracee]:
        """Return the running threads, but for those in a system call whose exit will stop them."""
        return [tracee for tracee in self.running() if not tracee.state.in_syscall]

    def stop_user_code(self) -> None:
        self.tracer.pause(self.in_user_code())

    def stop_free_runners(self) -> None:
        """Pause the threads that could otherwise run code that we have not looked at."""
        self.tracer.pause([tracee for tracee in self.running() if tracee.plan.mode.runs_freely])

    def note_guard(self, guard: Guard, closed: bool) -> None:
        (self.closed_guards.add if closed else self.closed_guards.remove)(guard)

    def note_run(self, sight: Sight) -> None:
        """Threads are about to run. Say what `mappings_changed` will hear of."""
        self._sight = sight
        if sight is not Sight.ALL:
            self._regions_are_fresh, self._heap_end = False, None
            self._hold_under_points = self._hold_under_points and sight is not Sight.NONE

    def mappings_changed_elsewhere(self) -> None:
        self._regions_are_fresh = False

    def mappings_changed(self, code_too: bool = False) -> None:
        self._regions_are_fresh = self._hold_under_points = False
        if code_too:
            self._regions = []

    def live_tid(self) -> int:
        """/proc shows little of a process by way of a thread that has exited."""
        tracee = next((each for each in self.threads if not each.gone), None)
        if tracee is None:
            raise TargetError("the process is exiting")
        return tracee.tid

    def actual_regions(self) -> list[Region]:
        return self._maps.read(self.live_tid())

    def regions(self) -> Sequence[Region]:
        if not self._regions_are_fresh:
            self._regions = self.actual_regions()
            if self.closed_guards:
                self._regions = unguarded(self._regions, sorted(self.closed_guards))
            is_still = not self.tracer.running
            self._regions_are_fresh = is_still or self._sight is Sight.ALL
            self._hold_under_points = is_still or self._sight is not Sight.NONE
        return self._regions

    def regions_under_points(self) -> Sequence[Region]:
        """The result is true only where points lie. It spares reading thousands of mappings."""
        return self._regions if self._hold_under_points else self.regions()

    def note_new_point(self) -> None:
        self._hold_under_points = self._regions_are_fresh

    def note_heap_end(self, end: int) -> None:
        self._heap_end = pages(span(0, end)).stop

    def heap_end(self, near: int) -> int:
        """Return where the heap ends or, if there is none yet, the mapping below an address."""
        if self._heap_end is not None:
            return self._heap_end
        below = max((region.end for region in self.regions() if region.start < near), default=near)
        return max((r.end for r in self.regions() if r.path == b"[heap]"), default=below)

    def regions_around_code(self, address: int) -> Sequence[Region]:
        """The result may be from before the last run, because a file's code seldom moves."""
        region = holding(self._regions, address)
        is_code = region and region.protection & PROT_EXEC and region.path.startswith(b"/")
        return self._regions if is_code else self.regions()

    def is_shared_code(self, address: int) -> bool:
        region = holding(regions := self.regions_around_code(address), address)
        return region is not None and is_shared(region, regions)

    def has_programs_trap(self, address: int) -> bool:
        """Whether the program's own instruction at an address is a trap."""
        return self.arch.is_trap(self.read(address, 4))
