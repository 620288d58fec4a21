"""Turns the filters on when the program's calls are frequent, and off when they may miss one.

Without filters every call is followed, so dropping them misses nothing. It does stop every thread.
"""

import time
from collections.abc import Callable, Container
from mmap import PROT_EXEC
from typing import TYPE_CHECKING

from stub.diagnostics import points_log
from stub.targets.arch.pads import NoPad
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.siginfo import OUR_FAULT_BITS
from stub.targets.linux.options import Options
from stub.targets.linux.points.code.pads import Pads
from stub.targets.linux.points.layout import Layout, Patch
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.syscalls.monitor import SyscallMonitor
from stub.targets.linux.tracee import Call, Mode, State, Tracee
from stub.targets.spans import holding

if TYPE_CHECKING:
    from stub.targets.linux.points.calls.filters import Filters

# After so many calls from code that has not been searched, all of it is.
_MOST_DISPATCHED = 1000


class Filtering:
    def __init__(
        self,
        injector: Injector,
        pads: Pads,
        table: PointTable,
        monitor: SyscallMonitor,
        options: Options,
    ) -> None:
        self._injector = injector
        self._space = injector.space
        self._pads = pads
        self._table = table
        self._monitor = monitor
        self._options = options
        self._filters: Filters | None = None
        # These are the filters while they are on.
        self._on: Filters | None = None
        self.is_on = self.has_been_on = self._is_stale = False
        self._refusal = self._latest_call = ""
        self._seconds_spent = 0.0
        self._dispatched = 0

    def why_calls_stop(self) -> str:
        return self._refusal or f"filters must let us see such calls as {self._latest_call}"

    # For the installer

    def is_stale(self) -> bool:
        if self._on:
            return self._is_stale or self._on.lack_our_memory()
        return self._is_stale or bool(self._monitor.frequent_call)

    def lay_out(self, layout: Layout, unwritable: Container[int]) -> tuple[Patch, ...]:
        self._is_stale, started = False, time.monotonic()
        if not (busiest := self._monitor.frequent_call):
            return ()
        compares = self._options.kernel_writes or bool(layout.guards)
        try:
            patches = self._usable().lay_out(layout, busiest, compares, unwritable)
        except NoPad as refusal:
            self._seconds_spent = time.monotonic() - started
            self.drop(str(refusal))
            self._is_stale = False
            return ()
        if not self._on:
            self._seconds_spent, self._refusal = time.monotonic() - started, ""
            points_log.debug("%d filters took %.3f s", len(patches), self._seconds_spent)
            self._on, self.is_on, self.has_been_on = self._filters, True, True
        return patches

    def _usable(self) -> "Filters":
        from stub.targets.linux.points.calls.filters import Filters  # Most programs never need it.

        if not (self._options.filters and self._options.pads):
            raise NoPad(f"{'pads' if self._options.filters else 'filters'} are disabled")
        self._filters = self._filters or Filters(self._injector, self._pads, self._table)
        return self._filters

    def pause_for_table(self) -> None:
        """A thread may be asleep in a call that the new table would have stopped."""
        if self._on and self._on.table_is_stale():
            self._pause_filtered()

    def write_table(self) -> None:
        if self._on and self._on.table_is_stale():
            self._on.write_table()

    def _pause_filtered(self) -> None:
        running = self._space.running()
        self._space.tracer.pause(each for each in running if each.plan.mode is Mode.FILTERED)

    def drop(self, reason: str = "") -> None:
        """Follow every call, until they have been frequent again."""
        if self._monitor.frequent_call:
            points_log.debug("following every system call: %s", reason or "for now")
            self._monitor.start_counting(self._seconds_spent)
            self._pause_filtered()
            self._on, self.is_on, self._is_stale, self._refusal = None, False, True, reason
            if self._filters:
                self._filters.drop()

    # What has happened

    def note_change(self, addresses: range) -> None:
        if self._filters and self._filters.note_change(addresses):
            self.drop()

    def note_new_code(self, code: range) -> None:
        if self._on and self._on.miss_calls_in(code):
            self.drop()

    def note_clients_write(self, addresses: range) -> None:
        if self._filters:
            self.note_change(addresses)
            region = holding(self._space.regions_under_points(), addresses.start)
            if region and region.protection & PROT_EXEC:
                self.note_new_code(range(addresses.start - 4, addresses.stop + 4))

    def note_dispatched(self) -> None:
        self._dispatched += 1
        if self._on and self._dispatched > _MOST_DISPATCHED and not self._on.is_thorough:
            self._on.search_all()
            self.drop()

    def note_new_facts(self) -> None:
        if self._on:
            self._on.note_new_facts()
            self._is_stale = True

    def note_call(self, tracee: Tracee, call: Call) -> None:
        """Call this at the exit of a call that has been followed."""
        self._latest_call = call.name or f"number {call.number}"
        if self._on:
            self._on.concerns.note_call(tracee, call)
            if call.name == "brk":
                self._space.mappings_changed()
                self._is_stale = True
        elif self._monitor.has_needs:
            self._monitor.note_followed(call, at_once=not self._options.following)

    # Resuming a thread

    def lets_run(self, tracee: Tracee, frame_is_clear: Callable[[], bool]) -> bool:
        """Whether a thread can do without being followed. If so, it must now be resumed.

        It cannot if it is past a filter already, or could get there by returning from a handler.
        """
        if not self._on or tracee.goes_on_in_kernel():
            return False
        if self._on.is_in_handler(tracee) or ptrace.get_dispatch(tracee.tid).mode:
            return False
        concerns, mask, owed = (
            self._on.concerns,
            ptrace.get_sigmask(tracee.tid),
            tracee.signals.owed,
        )
        # A handler needs no following if its frame meets nothing, and its mask can be told later.
        if owed and not (
            tracee.state is State.SIGNAL_STOP
            and [each.number in concerns.plain_handlers for each in owed] == [True]
            and not mask & OUR_FAULT_BITS
            and frame_is_clear()
        ):
            return False
        concerns.note_mask(tracee, mask)
        return True

    def note_handler_entry(self, tracee: Tracee) -> None:
        if self._on:
            mask = ptrace.get_sigmask(tracee.tid)
            self._on.concerns.note_handler(tracee.signals.latest_taken, mask)

    @property
    def allowed_calls(self) -> range | None:
        return self._on.allowed if self._on else None
