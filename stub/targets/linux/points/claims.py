"""What the threads of one address space need opened in order to run.

Before a thread runs, it claims the memory that its next instruction, system call or signal frame
will use. Whatever of ours stands in the way is an obstacle, and is open until the thread stops.
"""

from collections.abc import Iterable, Sequence
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets.linux.kernel import procfs
from stub.targets.linux.points.code.arena import Arena
from stub.targets.linux.points.layout import Layout
from stub.targets.linux.syscalls.buffers import PASSES, Claim
from stub.targets.linux.syscalls.footprint import REMAPS, Footprint
from stub.targets.linux.tracee import Guard, Tracee
from stub.targets.spans import bounds, common, overlapping


class Obstacles(NamedTuple):
    guards: set[Guard]
    patches: set[int]


class Claims:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._layout = Layout()
        self._held: dict[Tracee, Footprint] = {}
        # Only the threads that something stands in the way of are in here.
        self.obstacles: dict[Tracee, Obstacles] = {}
        # This counts the changes to `obstacles` and to the layout.
        self.version = 0
        # These threads are in calls that need our memory out of the way.
        self.evicting: dict[Tracee, tuple[range, ...]] = {}

    def use_layout(self, layout: Layout) -> None:
        self._layout = layout
        self.version += 1
        for tracee, footprint in list(self._held.items()):
            self.replace(tracee, footprint)

    def replace(self, tracee: Tracee, footprint: Footprint) -> None:
        self.release(tracee)
        if footprint.claims:
            self._held[tracee] = footprint
            if footprint.evicts:
                self.evicting[tracee] = footprint.evicts
            obstacles = self.obstacles_to(footprint.claims)
            if obstacles.guards or obstacles.patches:
                self.obstacles[tracee] = obstacles
                self.version += 1

    def of(self, tracee: Tracee) -> Sequence[Claim]:
        return self._held[tracee].claims if tracee in self._held else ()

    def of_calls(self) -> list[tuple[Tracee, Footprint]]:
        return [(tracee, each) for tracee, each in self._held.items() if tracee.state.in_syscall]

    def release(self, tracee: Tracee) -> None:
        if self._held.pop(tracee, None):
            self.evicting.pop(tracee, None)
            if self.obstacles.pop(tracee, None):
                self.version += 1

    def release_sleepers(self) -> None:
        for tracee in [each for each in self.obstacles if self._held[each].until_asleep]:
            if tracee.state.is_running and procfs.is_asleep(tracee.tid):
                self.release(tracee)

    def obstacles_to(self, claims: Iterable[Claim]) -> Obstacles:
        found = Obstacles(set(), set())
        for addresses, rights in claims:
            if rights & REMAPS and self._arena.overlaps(addresses):
                found.patches.update(patch.start for patch in self._layout.jumps())
            if rights & REMAPS or rights == PASSES:
                found.patches.update(self._patches_in(addresses))
            for guard in overlapping(self._layout.guards, addresses):
                if rights & (guard.denied | REMAPS):
                    found.guards.add(guard)
                if rights & guard.denied & PROT_WRITE:
                    found.patches.update(self._patches_in(common(addresses, bounds(guard))))
        return found

    def _patches_in(self, addresses: range) -> list[int]:
        return [patch.start for patch in self._layout.patches_in(addresses)]
