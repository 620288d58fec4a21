"""Says who has changed watched memory, where that was not the thread which reports it."""

from itertools import count

from stub.diagnostics import notify
from stub.targets.linux.kernel import procfs
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.record import Record
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Call, Tracee, follows_file
from stub.targets.spans import overlapping, subtract

# A larger watchpoint is compared only before a call that could otherwise get the blame.
_COMPARED_AT_EVERY_CALL = 1 << 16
_MAKES_MAPPINGS = ("mmap", "mmap2", "mremap", "brk", "shmat")


class Blame:
    def __init__(self, installer: Installer, watches: Watches, background: BackgroundUsers) -> None:
        self._space = installer.space
        self._table = installer.table
        self._claims = installer.claims
        self._turns = count()
        self._watches = watches
        self._background = background
        self._shared: set[Record] | None = None

    def forget(self) -> None:
        """The watchpoints, or the mappings under them, have changed."""
        self._shared = None

    def _in_shared_memory(self) -> set[Record]:
        if self._shared is None:
            regions, watches = self._space.regions_under_points(), self._table.watches
            self._shared = {
                r for r in watches if any(map(follows_file, overlapping(regions, r.span)))
            }
        return self._shared

    def due_for_comparing(self) -> list[range]:
        """Others can change shared memory at any time. Private watchpoints take it in turns."""
        small = [r for r in self._table.watches if r.point.length <= _COMPARED_AT_EVERY_CALL]
        if not small or self._background.are_present():
            return [record.span for record in small]
        in_turn, shared = small[next(self._turns) % len(small)], self._in_shared_memory()
        return [record.span for record in small if record is in_turn or record in shared]

    def small_watches(self) -> list[range]:
        return [r.span for r in self._table.watches if r.point.length <= _COMPARED_AT_EVERY_CALL]

    def unexplained(
        self, tracee: Tracee, spans: list[range], only_exact: bool = False
    ) -> list[range]:
        """Return where watched bytes differ, unless a call in another thread may be the cause.

        A call that might write anywhere can sleep for ever, and must not hide all changes so long.
        """
        if not (changed := list(filter(self._watches.have_changed, spans))):
            return []
        for other, footprint in self._claims.of_calls():
            is_suspect = footprint.is_exact or not (only_exact or procfs.is_asleep(other.tid))
            for theirs in footprint.written() if is_suspect and other is not tracee else ():
                changed = subtract(changed, [theirs])
        return list(filter(self._watches.have_changed, changed))

    def _other_writers(self, record: Record) -> str:
        shared = (
            ["another process", "another mapping"] if record in self._in_shared_memory() else []
        )
        return " or ".join(shared + ["asynchronous I/O"] * self._background.are_present())

    def on_others(self, spans: list[range]) -> list[Hit]:
        """Return the hits among changes that were there before the thread's call or step."""
        unmapped = {record for record in self._table.watches if not record.was_all_mapped}
        hits = self._watches.changes(spans)
        for record, address in hits:
            writer = self._other_writers(record) or "another process"
            writer = "a new mapping" if record in unmapped else writer
            notify(f"the watched memory at {address:#x} was changed earlier, by {writer}")
        return hits

    def on_call(self, call: Call, is_exact: bool, spans: list[range]) -> list[Hit]:
        """Return the hits among changes that came about during a call."""
        hits = self._watches.changes(spans)
        for record, address in hits:
            where = f"the watched memory at {address:#x}"
            if call.operation in _MAKES_MAPPINGS:
                notify(f"{where} was not written to, but is in a new mapping from {call.operation}")
            elif not is_exact and (others := self._other_writers(record)):
                notify(f"{where} was changed by {others}, or by this {call.name or 'call'}")
        return hits
