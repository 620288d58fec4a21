"""Repairs the traps and jumps that the program has copied along with its own code."""

from collections.abc import Iterable, Iterator, Sequence
from mmap import PROT_EXEC, PROT_WRITE

from stub.diagnostics import notify
from stub.targets import TargetError
from stub.targets.formats.maps import Region
from stub.targets.linux.tracee import AddressSpace
from stub.targets.spans import EVERYWHERE, bounds, holding, span, subtract

# A copy is known by what follows it, which may hold more of them.
_LOOKED_AT = 64
Copies = Iterable[tuple[int, bytes]]


class CopiedCode:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._traps = space.traps
        # These could not be repaired, and now count as the program's own.
        self._beyond_repair: set[int] = set()

    def holds(self, address: int) -> bool:
        found = self._in_programs_memory(self._traps.copies(span(address, _LOOKED_AT)))
        return any(each == address for each, _ in found)

    def origin_of_wild_jump(self, pc: int) -> int | None:
        """Our jumps are relative, so a copy of one leads as far from its pad as it has moved."""
        arch = self._space.arch
        for code in self._traps.codes() - {arch.trap}:
            flow = arch.instructions.flow(code, 0)
            origin = (pc - flow.target) % (1 << 64) if flow and flow.target else 0
            if self._space.read(origin, len(code)) == code and self.holds(origin):
                return origin
        return None

    def repair_at(self, address: int) -> None:
        self.repair_within(span(address, _LOOKED_AT))

    def repair_within(self, addresses: range) -> None:
        self._repair(self._traps.copies(addresses))

    def repair_in_place(self, addresses: range = EVERYWHERE) -> None:
        self._repair(self._traps.copies_in_place(addresses))

    def repair_all_code(self, ours: Sequence[range]) -> None:
        for region in self._space.regions():
            if region.protection & PROT_EXEC and _is_made_by_program(region):
                for code in subtract([bounds(region)], ours):
                    self.repair_within(code)

    def _in_programs_memory(self, copies: Copies) -> Iterator[tuple[int, bytes]]:
        for address, original in copies:
            region = holding(self._space.regions(), address)
            if region and _is_made_by_program(region) and address not in self._beyond_repair:
                yield address, original

    def _repair(self, copies: Copies) -> None:
        for address, original in self._in_programs_memory(copies):
            try:
                self._traps.write(self._writable_twin(address), original)
            except TargetError as error:
                self._beyond_repair.add(address)
                notify(f"the program has copied one of our traps, which has to stay: {error}")

    def _writable_twin(self, address: int) -> int:
        """A compiler may run its code from one shared mapping, and write it through another."""
        regions = self._space.regions()
        code = holding(regions, address)
        if code is None or not code.shared:
            return address
        offset = code.offset + address - code.start
        for twin in regions:
            is_twin = twin.shared and twin.path == code.path and twin.protection & PROT_WRITE
            place = twin.start + offset - twin.offset
            if is_twin and place in bounds(twin) and self._same_bytes(place, address):
                return place
        return address

    def _same_bytes(self, first: int, second: int) -> bool:
        """Files in memory can have the same name."""
        return self._space.read(first, _LOOKED_AT) == self._space.read(second, _LOOKED_AT)


def _is_made_by_program(region: Region) -> bool:
    """What looks like a copy in a file on disk is the program's own."""
    return region.path[:1] != b"/" or region.path.endswith(b" (deleted)")
