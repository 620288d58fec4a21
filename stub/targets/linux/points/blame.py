"""Says who has changed watched memory, where that was not the thread which reports it."""

from mmap import PROT_WRITE

from stub.diagnostics import notify
from stub.targets.linux.points.record import Record
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import AddressSpace, Call
from stub.targets.spans import overlapping

# A larger watchpoint is compared only before a call that could otherwise get the blame.
_COMPARED_AT_EVERY_CALL = 1 << 16
_MAKES_MAPPINGS = ("mmap", "mmap2", "mremap", "brk", "shmat")


class Blame:
    def __init__(
        self, space: AddressSpace, table: PointTable, watches: Watches, background: BackgroundUsers
    ) -> None:
        self._space = space
        self._table = table
        self._watches = watches
        self._background = background
        self._shared: set[Record] | None = None

    def forget(self) -> None:
        """The watchpoints, or the mappings under them, have changed."""
        self._shared = None

    def _in_shared_memory(self) -> set[Record]:
        """A private mapping follows its file too, but a writable one is the program's own data."""
        if self._shared is None:
            regions, self._shared = self._space.regions(), set()
            for record in self._table.watches:
                under = overlapping(regions, record.span)
                if any(
                    r.shared or (r.path[:1] == b"/" and not r.protection & PROT_WRITE)
                    for r in under
                ):
                    self._shared.add(record)
        return self._shared

    def open_to_others(self) -> list[range]:
        """Return the watched memory that can change at any time, whatever the threads do."""
        records = (
            self._table.watches if self._background.are_present() else self._in_shared_memory()
        )
        return [each.span for each in records if each.point.length <= _COMPARED_AT_EVERY_CALL]

    def _other_writers(self, record: Record) -> str:
        in_background = ["asynchronous I/O"] if self._background.are_present() else []
        return " or ".join(
            ["another process"] * (record in self._in_shared_memory()) + in_background
        )

    def on_others(self, spans: list[range]) -> list[Hit]:
        """Return the hits among changes that were there before the thread's call began."""
        unmapped = {record for record in self._table.watches if not record.was_all_mapped}
        hits = self._watches.changes(spans)
        for record, address in hits:
            writer = self._other_writers(record) or "another process"
            writer = "a new mapping" if record in unmapped else writer
            notify(
                f"the watched memory at {address:#x} was changed by {writer}, not by this thread"
            )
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
