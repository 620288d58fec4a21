"""Range steps at native speed: a thread that loops within its range runs free to the exits."""

from __future__ import annotations

from dataclasses import dataclass, field
from mmap import PROT_WRITE
from typing import TYPE_CHECKING

from stub.targets.api.requests import Action, Point, PointKind
from stub.targets.linux.points.records import Record
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import holding

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace

_LONGEST = 1 << 14


@dataclass(slots=True)
class _Run:
    request: Action
    visited: set[int] = field(default_factory=set)
    # The instructions from which every way out is known. None: not yet worked out.
    charted: set[int] | None = None
    exits: dict[int, Record] = field(default_factory=dict)


class RangeRuns:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.runs: dict[LinuxThread, _Run] = {}

    def note_step(self, thread: LinuxThread, request: Action) -> None:
        """Call after each step that ends in the range. Only a loop is worth the set-up."""
        run = self.runs.get(thread) or self.runs.setdefault(thread, _Run(request))
        if thread.pc in run.visited and run.charted is None:
            run.charted, exits = self._chart(request.step_range, thread.pc)
            for address in exits:
                run.exits[address] = Record(Point(PointKind.BREAK, address, 1))
                self._space.planner.add_own(run.exits[address])
        run.visited.add(thread.pc)

    def runs_free(self, thread: LinuxThread) -> bool:
        run = self.runs.get(thread)
        return run is not None and thread.pc in (run.charted or ())

    def has_left(self, thread: LinuxThread, address: int) -> bool:
        run = self.runs.get(thread)
        return run is not None and address in run.exits and address not in run.request.step_range

    def end_finished(self) -> None:
        for thread in [t for t, run in self.runs.items() if t.request != run.request]:
            self.end(thread)

    def end(self, thread: LinuxThread) -> None:
        if run := self.runs.pop(thread, None):
            for record in run.exits.values():
                self._space.planner.withdraw(record)

    def _chart(self, addresses: range, pc: int) -> tuple[set[int], set[int]]:
        """What `pc` leads to, and where to stop: outside, or at an opaque instruction."""
        space = self._space
        region = holding(space.regions_around_code(pc), pc)
        seen: set[int] = set()
        exits: set[int] = set()
        is_fixed = region is not None and not region.protection & PROT_WRITE
        todo = [pc] if is_fixed and addresses.stop - addresses.start <= _LONGEST else []
        instructions = space.arch.instructions
        while todo:
            address = todo.pop()
            if address in seen:
                continue
            seen.add(address)
            if address not in addresses:
                exits.add(address)
                continue
            flow = instructions.flow(space.read(address, instructions.max_length), address)
            if flow is None or flow.opaque:
                exits.add(address)
            if flow is not None:
                todo += [address + flow.length] * flow.falls_through
                todo += [] if flow.target is None else [flow.target]
        return seen - exits, exits
