"""The table in the process that the filters test against: which memory and files concern us."""

from collections.abc import Iterable, Sequence
from mmap import PROT_READ, PROT_WRITE

from stub.targets.linux.kernel.siginfo import OUR_FAULT_BITS, OUR_FAULTS
from stub.targets.linux.points.layout import Layout
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.syscalls import background, footprint
from stub.targets.linux.syscalls.rules import (
    MAKE_DESCRIPTORS,
    RECEIVE_DESCRIPTORS,
    TAKE_DESCRIPTORS,
    Among,
)
from stub.targets.linux.tracee import AddressSpace, Call, Tracee, follows_file
from stub.targets.pads.filter_tests import (
    LIST_SIZE,
    MARKS,
    MARKS_AT,
    SIGNAL_MARKS_AT,
    condensed,
    pack_list,
)
from stub.targets.spans import EVERYWHERE, PAGE, allows, bounds, overlapping, pages

Lists = dict[Among, tuple[range, ...]]


def _switch(is_on: object) -> tuple[range, ...]:
    return (range(1),) if is_on else ()


def lists_for(
    space: AddressSpace,
    table: PointTable,
    layout: Layout,
    compares: bool,
    calls: Sequence[range],
    ours: Sequence[range],
    has_limit: bool,
) -> Lists:
    """`calls` is the code that makes calls, and `ours` the memory that we have mapped."""
    watched = [record.span for record in table.watches] if compares else []
    guards = layout.guards
    regions = space.regions_under_points() if watched else ()
    written = [*watched, *(bounds(g) for g in guards if g.denied & (PROT_READ | PROT_WRITE))]
    traps = (pages(r.span) for r in table.in_software if not r.point.kind.is_watch)
    code = condensed([*calls, *traps])
    data = condensed([*map(pages, watched), *map(bounds, guards)])
    is_awaited = layout.incomplete or not all(allows(regions, each) for each in watched)
    return {
        Among.WRITTEN: condensed(written),
        Among.READ: condensed([bounds(guard) for guard in guards if guard.denied & PROT_READ]),
        Among.CODE: code,
        Among.REMAPPED: condensed([*map(pages, code), *data, *ours]),
        Among.HEAP_ENDS: _heap_ends(space, [*code, *data, *ours]),
        Among.GUARDS: _switch(guards),
        Among.EVERY_MAPPING: _switch(is_awaited or has_limit),
        Among.FILE_WRITES: _switch(_watched_files(space, table)),
    }


def _heap_ends(space: AddressSpace, concerns: Sequence[range]) -> tuple[range, ...]:
    """The heap must neither shrink down to what lies in it, nor grow up to what lies above it."""
    heap = [each for each in space.regions_under_points() if each.path == b"[heap]"]
    if not heap:
        return (range(1, EVERYWHERE.stop),)
    start, end = heap[0].start, heap[-1].end
    inside = max((c.stop for c in concerns if c.start < end and c.stop > start), default=0)
    above = min((c.start for c in concerns if c.start >= end), default=EVERYWHERE.stop)
    if inside > end - PAGE:
        return (range(1, EVERYWHERE.stop),)
    return condensed([range(1, inside + PAGE if inside else 0), range(above, EVERYWHERE.stop)])


def _watched_files(space: AddressSpace, table: PointTable) -> frozenset[bytes]:
    regions = space.regions_under_points() if table.watches else ()
    under = (region for record in table.watches for region in overlapping(regions, record.span))
    return frozenset(region.path for region in under if follows_file(region))


def is_ambiguous(mask: int) -> bool:
    """Whether a forced signal would leave this mask like one with all of our faults, or none."""
    return (mask & OUR_FAULT_BITS).bit_count() in (1, len(OUR_FAULTS) - 1)


class Concerns:
    def __init__(self, space: AddressSpace, table: PointTable, address: int) -> None:
        self._space = space
        self._table = table
        self.address = address
        self._written: Lists = {}
        self._blocking: set[Tracee] = set()
        self._any_blocks = False
        self._marked: set[int] = set()
        # The handlers of these signals have been seen to block all of our faults or none.
        self.plain_handlers: set[int] = set()
        # The descriptors have been gone through with guards in use or not, and these files watched.
        self._marked_for: tuple[bool, frozenset[bytes]] | None = None

    def differ_from(self, lists: Lists) -> bool:
        return lists != self._written

    def write(self, lists: Lists) -> None:
        """No thread may be running with its calls filtered."""
        for among, ranges in lists.items():
            if ranges != self._written.get(among):
                self._write_list(among, ranges)
        self._written = lists
        for tracee in self._space.threads:  # A handler that began unfollowed may now matter.
            tracee.handlers.lose_sight()
        guarded, files = bool(lists[Among.GUARDS]), _watched_files(self._space, self._table)
        had_guards, had_files = self._marked_for or (False, frozenset())
        if self._marked_for is None or guarded > had_guards or files - had_files:
            self._marked_for = guarded or had_guards, files | had_files
            self._mark_all()

    def _mark_all(self) -> None:
        self._mark(self._space.descriptors.paths(self._space.live_tid()).items())

    def _write_list(self, among: Among, ranges: Sequence[range]) -> None:
        self._space.memory.write(self.address + among * LIST_SIZE, pack_list(ranges))

    def forget(self) -> None:
        """The program may open files unseen from now on."""
        self._written, self._marked_for = {}, None
        self.plain_handlers.clear()

    def note_handler(self, number: int, mask: int) -> None:
        """Call this at a handler's entry, with the mask that it has."""
        if mask & OUR_FAULT_BITS in (0, OUR_FAULT_BITS) and number not in OUR_FAULTS:
            self.plain_handlers.add(number)
            self._space.memory.write(self.address + SIGNAL_MARKS_AT + number, b"\1")

    def note_mask(self, tracee: Tracee, mask: int) -> None:
        """Call this before a thread runs with its calls filtered."""
        blocking = self._blocking
        (blocking.add if is_ambiguous(mask) else blocking.discard)(tracee)
        if not (any_blocks := any(not each.gone for each in blocking)):
            blocking.clear()
        if any_blocks != self._any_blocks:
            self._any_blocks = any_blocks
            self._write_list(Among.EVERY_MASK, _switch(any_blocks))

    def note_call(self, tracee: Tracee, call: Call) -> None:
        """Call this at the exit of a call that has been followed."""
        touched = [call.arguments[0] % (1 << 32)] if call.name in TAKE_DESCRIPTORS else []
        if call.name in MAKE_DESCRIPTORS and (result := tracee.syscall_result() or 0) >= 0:
            touched.append(result)
        if call.name == "rt_sigaction" and call.arguments[1] and call.arguments[0] < MARKS:
            self.plain_handlers.discard(call.arguments[0])
            self._space.memory.write(self.address + SIGNAL_MARKS_AT + call.arguments[0], b"\0")
        if self._marked_for and self._marked_for[1] and call.name in RECEIVE_DESCRIPTORS:
            self._mark_all()
        elif self._marked_for:
            self._mark((each, self._space.descriptors.path(tracee.tid, each)) for each in touched)

    def _mark(self, descriptors: Iterable[tuple[int, bytes]]) -> None:
        assert self._marked_for
        for descriptor, path in descriptors:
            is_telling = footprint.is_telling(path) or background.is_telling(path)
            if (is_telling or path in self._marked_for[1]) != (descriptor in self._marked):
                self._marked ^= {descriptor}
                is_set = any(each % MARKS == descriptor % MARKS for each in self._marked)
                self._space.memory.write(
                    self.address + MARKS_AT + descriptor % MARKS, bytes([is_set])
                )
