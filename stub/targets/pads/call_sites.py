"""Finds the system call instructions in code, and where a jump to a filter could go before each.

The bytes of such an instruction also occur inside others, and in data among the code. Within a
function that the unwind table lists, decoding settles which they are. Elsewhere they count as a
call if what is around them looks like one, and as data if that is no code. The rest is in doubt.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.pads.lines import DEAD_ENDS, KEEP_NUMBER, STRAIGHT, Line, Role
from stub.targets.elf import Reader
from stub.targets.elf.frames import Functions
from stub.targets.spans import common

_CHUNK = 1 << 20
# Decoding from a wrong byte meets the true boundaries well within so many bytes.
_RUN_UP = 192
# Outside any known function, a call's block and its margins are searched for branches to it.
_BLOCK, _MARGIN = 4096, 1024
_CLEAN_LINES, _EVIDENCE = 32, 4
_DIRECT = (Role.BRANCH, Role.JUMP)
_LONGEST_PADDING, _PREPARING_LINES, _HIGHEST_NUMBER = 64, 6, 1024
_ADDRESS = attrgetter("address")


class Way(NamedTuple):
    """Instructions that fall or branch to a call. A filter replaces them."""

    start: int
    end: int
    # They have room only for a short jump, so the real one goes in the padding before them.
    uses_padding: bool = False


class CallSite(NamedTuple):
    address: int
    # Every way to the call sets this number. It is None if the number varies, or is another ABI's.
    number: int | None
    # These are all of the ways to the call. There are none if one of them has no room for a jump.
    ways: tuple[Way, ...] = ()

    @property
    def extent(self) -> range:
        edges = [self.address, *(edge for way in self.ways for edge in (way.start, way.end))]
        return range(min(edges), max(edges) + 1)


class Findings(NamedTuple):
    sites: list[CallSite]
    # Bytes that may or may not be a call. Nothing may be written there.
    doubts: list[int]


def candidates(arch: Architecture, read: Reader, code: range) -> Iterator[int]:
    """Give each address that has the bytes of a system call instruction."""
    alignment = arch.pad_backend().alignment
    overlap = len(arch.syscalls.instructions[0]) - 1
    for start in code[::_CHUNK]:
        data = read(start, min(_CHUNK + overlap, code.stop - start))
        for instruction in arch.syscalls.instructions:
            offset = data.find(instruction)
            while offset >= 0:
                if (start + offset) % alignment == 0:
                    yield start + offset
                offset = data.find(instruction, offset + 1)


def find_calls(
    arch: Architecture, read: Reader, code: range, functions: Callable[[], Functions], may_hop: bool
) -> Findings:
    """`functions` is called only if it is needed, which for most libraries it is not.

    `may_hop` allows a short jump to the padding before the instructions.
    """
    found = sorted(candidates(arch, read, code))
    if not found:
        return Findings([], [])
    search = _Search(arch, read, code, functions())
    for address in found:
        search.examine(address)
    sites, doubts = search.findings
    # One call's way can hold a branch to another.
    ways = sorted(way for site in sites for way in site.ways)
    unfit = {way for pair in pairwise(ways) if pair[0].end > pair[1].start for way in pair}
    unfit.update(way for way in ways if way.uses_padding and not may_hop)
    return Findings([s if unfit.isdisjoint(s.ways) else s._replace(ways=()) for s in sites], doubts)


class _Search:
    def __init__(self, arch: Architecture, read: Reader, code: range, functions: Functions) -> None:
        self._backend = arch.pad_backend()
        self._native = arch.syscalls.instructions[0]
        self._longest = arch.instructions.max_length
        self._calls_lose_number = arch.syscalls.number is not arch.syscalls.result
        self._read = read
        self._code = code
        self._functions = functions
        self.findings = Findings([], [])
        # Neighbouring calls share the decoding of their function.
        self._body = _Body(range(0), [])

    def _sweep(self, addresses: range) -> list[Line]:
        assert self._backend.sweep
        addresses = common(addresses, self._code)
        code = self._read(addresses.start, len(addresses))
        return list(self._backend.sweep(code, addresses.start))

    def examine(self, address: int) -> None:
        function = self._functions.at_or_before(address)
        if address in function and self._examine_in_function(address, function):
            return
        block = address - address % _BLOCK
        surroundings = range(block - _MARGIN, block + _BLOCK + _MARGIN)
        if surroundings != self._body.extent:
            if not self._glance(address, surroundings.start).may_hold_call(address):
                return
            self._body = _Body(surroundings, self._sweep(surroundings))
        index = self._body.index_of(address)
        if index is not None and self._body.looks_like_call(index):
            self.findings.sites.append(self._site(index))
        elif address in function or self._is_doubtful(address):
            self.findings.doubts.append(address)

    def _examine_in_function(self, address: int, function: range) -> bool:
        """Return False if the function does not decode. A signal's return begins a byte early."""
        if function != self._body.extent:
            if len(function) > _MARGIN:
                nearby = self._glance(address, function.start)
                if nearby.index_of(address) is None and nearby.is_clean_before(address):
                    return True
            self._body = _Body(
                function, self._padding_before(function.start) + self._sweep(function)
            )
        if not self._body.is_clean_before(address):
            return False
        if (index := self._body.index_of(address)) is not None:
            self.findings.sites.append(self._site(index))
        return True

    def _glance(self, address: int, floor: int) -> "_Body":
        """This spares the decoding of much code for nearly all of the false candidates."""
        nearby = range(max(floor, address - _RUN_UP), address + self._longest)
        return _Body(nearby, self._sweep(nearby))

    def _is_doubtful(self, address: int) -> bool:
        """Some linkers map constants along with the code, but not among the functions."""
        text = self._functions.extent or self._code
        is_among_code = text.start - _BLOCK <= address < text.stop + _BLOCK
        return is_among_code and self._body.may_hold_call(address)

    def _site(self, index: int) -> CallSite:
        address = self._body.lines[index].address
        if self._read(address, len(self._native)) != self._native:
            return CallSite(address, None)
        return CallSite(address, self._body.number_at(index), self._ways(index))

    def _padding_before(self, start: int) -> list[Line]:
        """Control does not fall from one function into the padding that follows it."""
        end = self._functions.at_or_before(start - 1).stop
        lines = self._sweep(range(end, start)) if 0 < start - end <= _LONGEST_PADDING else []
        is_padding = lines and all(line.role is Role.PADDING for line in lines)
        return [Line(end - 1, Role.RETURN), *lines] if is_padding else []

    def _ways(self, index: int) -> tuple[Way, ...]:
        lines, address = self._body.lines, self._body.lines[index].address
        if address == self._body.extent.start:
            return ()
        ends = [n + 1 for n, e in enumerate(lines[:-1]) if e.role in _DIRECT and e.value == address]
        if not (ends and self._is_dead_end(lines[index - 1])):
            ends.append(index)
        found = [self._way(end) for end in sorted(set(ends))]
        ways = tuple(way for way in found if way)
        return ways if len(ways) == len(found) else ()

    def _is_dead_end(self, line: Line) -> bool:
        """A function that returned to a system call could pass it a number only as its result."""
        is_function = (
            line.role is Role.CALL and self._read(line.address, len(self._native)) != self._native
        )
        return line.role in DEAD_ENDS or (is_function and self._calls_lose_number)

    def _way(self, end: int) -> Way | None:
        """Find room for a jump in the instructions before the one with this index."""
        body, backend = self._body, self._backend
        stop, last, jump = body.lines[end].address, body.lines[end - 1], len(backend.jump.encode(0))
        if last.role not in STRAIGHT | {Role.JUMP} or last.role is Role.PADDING:
            return None
        run = [last, *body.run_before(end - 1)]
        if start := next((each.address for each in run if stop - each.address >= jump), 0):
            return Way(start, stop)
        short = backend.short_jump and len(backend.short_jump(0))
        if (
            short
            and run[-1].address + short <= stop
            and body.dead_padding_before(end - len(run)) >= jump
        ):
            return Way(run[-1].address, stop, uses_padding=True)
        return None


class _Body:
    """The instructions around a call, and the places among them where control can arrive."""

    def __init__(self, extent: range, lines: list[Line]) -> None:
        self.extent = extent
        self.lines = lines
        for index, line in enumerate(lines[1:]):  # Some linkers pad a function with zeros.
            if line.role is Role.INVALID and lines[index].role in DEAD_ENDS:
                lines[index + 1] = Line(line.address, Role.PADDING)
        self._landings = {each.value for each in lines if each.role in _DIRECT}
        self._landings.add(extent.start)
        self._has_jump_table = any(line.role is Role.INDIRECT_JUMP for line in lines)

    def index_of(self, address: int) -> int | None:
        index = bisect_left(self.lines, address, key=_ADDRESS)
        return index if index < len(self.lines) and self.lines[index].address == address else None

    def is_clean_before(self, address: int) -> bool:
        index = bisect_left(self.lines, address, key=_ADDRESS)
        return all(line.role is not Role.INVALID for line in self._near(index, _CLEAN_LINES, 0))

    def _near(self, index: int, before: int, after: int) -> list[Line]:
        return self.lines[max(0, index - before) : index + after]

    def _sets_number(self, index: int) -> bool:
        """Too many pairs of bytes would pass for a short instruction that sets any number."""
        lines = [self.lines[index], *self.run_before(index)[:_PREPARING_LINES]]
        return any(
            line.role is Role.NUMBER
            and line.value < (_HIGHEST_NUMBER if after.address - line.address > 2 else 1)
            for after, line in pairwise(lines)
        )

    def may_hold_call(self, address: int) -> bool:
        index = self.index_of(address)
        return index is not None and (self.is_clean_before(address) or self._sets_number(index))

    def looks_like_call(self, index: int) -> bool:
        """Data seldom decodes as the preparing of a call, or as branches that all fit."""
        if self._sets_number(index):
            return True
        last = self.run_before(index)[:_PREPARING_LINES]
        near = self._near(index, 2 * _CLEAN_LINES, 2 * _CLEAN_LINES)
        targets = [e.value for e in near if e.role in _DIRECT and e.value in self.extent]
        if any(line.role is Role.INVALID for line in near) or None in map(self.index_of, targets):
            return False
        return len(targets) + 2 * sum(line.role is Role.ARGUMENT for line in last) >= _EVIDENCE

    def run_before(self, index: int) -> list[Line]:
        """Return the instructions that always run before this one, nearest first."""
        run = []
        while index and self.lines[index].address not in self._landings:
            # Padding leads to a place where a function may begin.
            if (role := self.lines[index - 1].role) not in STRAIGHT or role is Role.PADDING:
                break
            index -= 1
            run.append(self.lines[index])
        return run

    def dead_padding_before(self, index: int) -> int:
        """Return how many bytes of padding, which nothing runs, lie just before an instruction."""
        first = index
        while first and self.lines[first - 1].role is Role.PADDING:
            first -= 1
            if self.lines[first].address in self._landings:
                return 0
        is_dead = first > 0 and self.lines[first - 1].role in DEAD_ENDS
        return self.lines[index].address - self.lines[first].address if is_dead else 0

    def number_at(self, index: int) -> int | None:
        setting = next((e for e in self.run_before(index) if e.role not in KEEP_NUMBER), None)
        if setting is None or setting.role is not Role.NUMBER:
            return None
        is_adjacent = setting is self.lines[index - 1]
        return setting.value if is_adjacent or not self._has_jump_table else None
