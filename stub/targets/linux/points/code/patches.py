"""Keeps the traps and jumps in the process in line with those of the layout."""

from collections.abc import Collection
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.linux.points.layout import Layout, Patch
from stub.targets.linux.tracee import AddressSpace


class Changes(NamedTuple):
    to_lift: list[int]
    to_plant: list[Patch]
    # These are wanted, but are in some thread's way.
    withheld: set[int]


class Patches:
    """There can be thousands, so only the addresses where something has happened are looked at."""

    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._traps = space.traps
        self._layout = Layout()
        self._filters: dict[int, Patch] = {}
        self._wanted: dict[int, Patch] = {}
        self._unsettled: set[int] = set()
        self._withheld: set[int] = set()
        self.unwritable: set[int] = set()

    def use_layout(self, layout: Layout) -> None:
        own = {patch.start: patch for patch in layout.patches}
        if layout.filters is not self._layout.filters:
            self._filters = {patch.start: patch for patch in layout.filters}
            self._unsettled.update(self._filters)
        self._unsettled.update(own, (patch.start for patch in self._layout.patches))
        self._layout, self._wanted = layout, self._filters | own
        self._unsettled |= self._wanted.keys() ^ self._traps.planted.keys()

    def are_all_planted(self) -> bool:
        return len(self._traps.planted) == len(self._wanted)

    def changes(self, withheld: set[int]) -> Changes:
        found, planted = Changes([], [], withheld), self._traps.planted
        for address in self._unsettled | (withheld ^ self._withheld):
            wanted = None if address in withheld else self._wanted.get(address)
            if address in planted and wanted and wanted.code == planted[address].code:
                continue
            if address in planted:
                found.to_lift.append(address)
            if wanted:
                found.to_plant.append(wanted)
        return found

    def touch_jumps(self, changes: Changes) -> bool:
        planted, trap = self._traps.planted, self._space.arch.trap
        lifts_jump = any(planted[address].code != trap for address in changes.to_lift)
        return lifts_jump or any(patch.pad for patch in changes.to_plant)

    def make(self, changes: Changes) -> Collection[Patch]:
        """Return the patches that could not be planted."""
        for address in changes.to_lift:
            self._traps.lift(address)
        self._unsettled, self._withheld = set(), changes.withheld
        return [patch for patch in changes.to_plant if not self._plant(patch)]

    def _plant(self, patch: Patch) -> bool:
        if patch.pad and self._space.read(patch.start, len(patch.replaces)) != patch.replaces:
            return False  # The program has rewritten what the pad copies.
        try:
            self._traps.plant(patch.start, patch.code)
        except TargetError:
            self.unwritable.add(patch.start)
            return False
        return True
