"""Range steps at native speed: a thread that loops within its range runs free to the exits."""

from mmap import PROT_WRITE

from stub.targets.api.requests import Point, PointKind
from stub.targets.linux.points.record import Location, Record
from stub.targets.linux.points.space import SpacePoints
from stub.targets.spans import holding

_LONGEST = 1 << 14


class RangeStep:
    def __init__(self, points: SpacePoints, addresses: range) -> None:
        self._space = points.space
        self._table = points.table
        self._addresses = addresses
        self._visited: set[int] = set()
        # The instructions from which every way out has a breakpoint, once a loop has been found.
        self._inside: set[int] | None = None
        self._exits: dict[int, Record] = {}

    def note_step(self, pc: int) -> None:
        """Call this after each step that ends in the range. Only a loop is worth the set-up."""
        if pc in self._visited and self._inside is None:
            self._inside, exits = self._explore(pc)
            for address in exits:
                where = Location(shared=self._space.is_shared_code(address))
                record = Record(Point(PointKind.BREAK, address, 1), location=where, own=True)
                self._exits[address] = record
                self._table.place(record)
        self._visited.add(pc)

    def runs_free(self, pc: int) -> bool:
        return pc in (self._inside or ())

    def has_left(self, address: int) -> bool:
        return address in self._exits and address not in self._addresses

    def end(self) -> None:
        for record in self._exits.values():
            self._table.withdraw(record)

    def _explore(self, pc: int) -> tuple[set[int], set[int]]:
        """Find what `pc` leads to, and where to stop: outside, or where the flow is unknown."""
        space, addresses = self._space, self._addresses
        instructions = space.arch.instructions
        region = holding(space.regions_around_code(pc), pc)
        seen: set[int] = set()
        exits: set[int] = set()
        is_fixed = region is not None and not region.protection & PROT_WRITE
        todo = {pc} if is_fixed and addresses.stop - addresses.start <= _LONGEST else set()
        while todo:
            seen.add(address := todo.pop())
            code = space.read(address, instructions.max_length)
            flow = instructions.flow(code, address) if address in addresses else None
            if flow is None or flow.opaque:
                exits.add(address)
            if flow and flow.falls_through:
                todo |= {address + flow.length} - seen
            if flow and flow.target is not None:
                todo |= {flow.target} - seen
        return seen - exits, exits
