"""Makes a process agree with its point table, and knows how to take each thing out again.

`update` works out the layout of traps, jumps and guards, and `apply` puts it in the process, but
for whatever is in the way of a thread's claims. Other modules only say what has happened. The
installer alone decides whether that makes the layout out of date.
"""

from collections.abc import Iterable, Sequence

from stub.diagnostics import notify
from stub.targets import TargetError
from stub.targets.arch.pads import NoPad
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel.ptrace import ThreadGone
from stub.targets.linux.options import Options
from stub.targets.linux.points import claims
from stub.targets.linux.points.calls.filtering import Filtering
from stub.targets.linux.points.code import pads
from stub.targets.linux.points.code.arena import Arena
from stub.targets.linux.points.code.copied import CopiedCode
from stub.targets.linux.points.code.patches import Changes, Patches
from stub.targets.linux.points.code.sections import CriticalSections
from stub.targets.linux.points.guarding.guards import Guards
from stub.targets.linux.points.layout import Layout, lay_out
from stub.targets.linux.points.record import Record
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.syscalls.monitor import SyscallMonitor
from stub.targets.linux.tracee import Guard
from stub.targets.patching.ledger import jumps_in_place
from stub.targets.spans import EVERYWHERE, allows, common, holding, overlapping, pages, span


class Installer:
    def __init__(
        self, injector: Injector, table: PointTable, monitor: SyscallMonitor, options: Options
    ) -> None:
        self.injector = injector
        self.space = injector.space
        self.table = table
        self.options = options
        self.copied = CopiedCode(self.space)
        self.sections = CriticalSections(self.space)
        self.guards = Guards(injector, monitor.background, self.sections)
        self.claims = claims.Claims(arena := Arena())
        self.pads = pads.Pads(injector, arena, self.sections, self.claims.evicting)
        self._patches = Patches(self.space)
        self.filtering = Filtering(injector, self.pads, table, monitor, options)
        self.layout = Layout()
        self.is_stale = False
        # Part of the layout is open. Every running thread is then stepped, so none gets by unseen.
        self.exposed = False
        # This counts the guards that have gone for good. A thread may have hit one just before.
        self.guards_retired = 0
        # Mappings that an ended trace has left. They go, with the pads, when no jump leads there.
        self.retired_mappings: list[range] | None = None
        self._applied_version = self.claims.version
        self._pads_are_due = False
        self._live_patches: list[range] | None = None

    # What others tell the installer

    def store(self, address: int, data: bytes) -> None:
        """Write under the traps. A pad that has copied these bytes is taken out of use."""
        for patch in self.layout.patches_in(span(address, len(data))):
            if patch.pad and patch.start in self.space.traps.planted:
                self.space.stop_user_code()
                self.space.traps.lift(patch.start)
                self.is_stale = True
        self.space.traps.write(address, data)

    def note_remap(self, spans: Sequence[range]) -> None:
        for addresses in spans:
            self.filtering.note_change(addresses)
            self.is_stale = self.sections.forget(addresses) or self.is_stale
            self.copied.repair_in_place(addresses)
            self.guards.note_remap(addresses)
        served = (pages(record.span) for record in self.table.in_software)
        watched = (pages(record.span) for record in self.table.watches)
        if self.layout.incomplete or any(common(a, b) for a in served for b in spans):
            self.space.mappings_changed()
            self.is_stale = True
        elif any(common(a, b) for a in watched for b in spans):
            self.space.mappings_changed()
            self.filtering.note_new_facts()
        else:
            self.space.mappings_changed_elsewhere()

    def note_new_facts(self) -> None:
        """The process may allow other things than it did."""
        self.guards.hazards.forget()
        self.filtering.note_new_facts()
        self.is_stale = self.is_stale or bool(self.layout.guards or self.pads.arena.mapped)

    def note_libraries_changed(self) -> None:
        self.is_stale = self.sections.forget(EVERYWHERE) or self.is_stale
        self.space.mappings_changed(code_too=True)
        self.table.withdraw_unloaded()

    def note_live_patch(self) -> None:
        self._live_patches, self.is_stale = None, True
        self.filtering.note_change(EVERYWHERE)
        self.note_libraries_changed()

    def note_new_options(self) -> None:
        self.filtering.drop()
        self.is_stale = True

    def note_landing(self, address: int) -> None:
        self.is_stale = self.pads.note_landing(address) or self.is_stale

    def note_trace_ended(self, mappings: Iterable[range]) -> None:
        self.retired_mappings = [*(self.retired_mappings or ()), *mappings]

    def inherit(self, parent: "Installer") -> None:
        """Account for what a fork has copied. Guards were open, and scratch is not copied."""
        self.space.traps.inherit(parent.space.traps)
        self.pads.arena.inherit(parent.pads.arena)
        self.is_stale = True

    # Working out the layout

    def update(self) -> bool:
        """Return whether the layout has been worked out again."""
        table, space = self.table, self.space
        if not (table.changed or self.is_stale or self._pads_are_due or self.filtering.is_stale()):
            return False
        self._pads_are_due = False
        for record in table.wanting_pads():
            try:
                table.note_pad(record, self._pad_for(record))
            except NoPad as refusal:
                table.note_pad(record, None, str(refusal))
                self._pads_are_due = self._pads_are_due or isinstance(refusal, pads.NotYet)
        table.commit()
        records = filter(self._is_reachable, table.in_software)
        stuck = self.guards.stuck()
        layout, mechanisms = lay_out(
            records,
            space.regions_under_points,
            space.arch.trap,
            self._patches.unwritable,
            self.options.rewrites,
            stuck,
        )
        table.note_layout(mechanisms)
        self.layout = layout._replace(
            filters=self.filtering.lay_out(layout, self._patches.unwritable)
        )
        self._patches.use_layout(self.layout)
        self.guards.use_layout(self.layout.guards)
        self.claims.use_layout(self.layout)
        self.is_stale = False
        return True

    def compares(self) -> bool:
        """Whether watched memory is compared, to find the writes that raise no fault or trigger."""
        return bool(self.table.watches and (self.options.kernel_writes or self.layout.guards))

    def _pad_for(self, record: Record) -> pads.Built:
        address = record.point.address
        if not self.options.pads:
            raise NoPad("pads are disabled")
        self.pads.check_room()
        built = self.pads.pad(address, record.recipe())
        covered = span(address, len(built.replaces))
        if sum(len(self.table.breakpoints.get(each, ())) for each in covered) > 1:
            raise NoPad("another breakpoint lies in the bytes that a jump would cover")
        region = holding(self.space.regions_around_code(address), address)
        if region is None or not allows([region], covered):
            raise NoPad("the mapping ends within the bytes that a jump would cover")
        return built

    def _is_reachable(self, record: Record) -> bool:
        """A breakpoint inside a live patch's jump is never hit, and its trap would break that."""
        if self._live_patches is None:
            self._live_patches = jumps_in_place(self.space.regions(), self.space.read)
        kind, address, _ = record.point
        if kind.is_watch or not any(address in jump[1:] for jump in self._live_patches):
            return True
        self.table.note_reason(record, "it needs none: a live patch has replaced this code")
        return False

    # Changing the process

    def apply(self) -> bool:
        """Return False if threads had to be paused, and their statuses must be handled first."""
        if self._applied_version == self.claims.version:
            return True
        space, closed = self.space, self.space.closed_guards
        wanted = set(self.layout.guards).difference(self.guards.refused)
        withheld: set[int] = set()
        for obstacles in self.claims.obstacles.values():
            wanted -= obstacles.guards
            withheld |= obstacles.patches
        to_open, to_close = closed - wanted, wanted - closed
        changes = self._patches.changes(withheld)
        self._pause_for(to_open, to_close, changes)
        if space.tracer.statuses:
            return False
        self._open_or_keep(to_open)
        self._close(to_close)
        self.guards.locks.note_users(self.claims.obstacles)
        self.filtering.write_table()
        for patch in self._patches.make(changes):
            self.filtering.note_change(range(patch.start, patch.end))
            self.is_stale = True
        all_planted = self._patches.are_all_planted()
        self.exposed = not (all_planted and closed.issuperset(self.layout.guards))
        if closed == wanted.difference(self.guards.refused):
            self._applied_version = self.claims.version
        return True

    def _pause_for(self, to_open: set[Guard], to_close: set[Guard], changes: Changes) -> None:
        space = self.space
        self.filtering.pause_for_table()
        # A running thread could fetch half of a jump, or store where a new guard needs a write.
        if self._patches.touch_jumps(changes) or not self.guards.are_prepared(to_close):
            space.stop_user_code()
        elif to_open or to_close or self.claims.obstacles:
            space.stop_free_runners()
        if to_close:
            space.tracer.pause(self.guards.rseq.threads_under(to_close))

    def _open(self, to_open: set[Guard]) -> None:
        if to_open and not to_open.issubset(self.layout.guards):
            self.guards_retired += 1
        self.guards.open(to_open)

    def _open_or_keep(self, to_open: set[Guard]) -> None:
        try:
            self._open(to_open)
        except ThreadGone:
            raise
        except TargetError as error:
            left = to_open & self.space.closed_guards
            if not left.isdisjoint(self.layout.guards):
                raise  # A thread cannot go on without it.
            notify(str(error))
            self.guards.keep(left)
        self.is_stale = self.is_stale or self.guards.were_stuck(to_open)

    def _close(self, to_close: set[Guard]) -> None:
        self.guards.close(to_close)
        if to_close and self.guards.refused:
            for record in self.table.in_software:
                for guard in overlapping(self.layout.guards, record.span):
                    if reason := self.guards.refused.get(guard):
                        self.table.note_stepped(record, reason)

    def unmap_retired(self) -> None:
        """Call this once the layout is applied. With no thread to make calls, it does nothing."""
        space = self.space
        if space.tracer.statuses or not self.injector.injectable_thread():
            return
        self._unmap_retired_mappings()
        self.unmap_unused_pads()

    def unmap_unused_pads(self) -> None:
        if not (self.space.in_user_code() or self.layout.jumps() or self.filtering.is_on):
            self.pads.unmap()
            self.is_stale = True  # A thread may have been about to take a detour through them.

    def _unmap_retired_mappings(self) -> None:
        mappings, self.retired_mappings = self.retired_mappings, None
        if mappings:
            self.injector.unmap(mappings.copy)

    def holds_memory(self, spans: Sequence[range] = (EVERYWHERE,)) -> bool:
        ours = (*self.pads.arena.mapped, *self.injector.scratch.mapped())
        return any(common(a, b) for a in ours for b in spans)

    def evict(self) -> bool:
        """Unmap our memory, with the layout applied. Return False if threads had to be paused."""
        space, scratch = self.space, self.injector.scratch
        without_rseq = self.guards.rseq.without_area()
        spans = [each for evicted in self.claims.evicting.values() for each in evicted]
        # A sleeper is woken only if its copies are in the way, since that can cut a transfer short.
        if any(common(a, b) for a in scratch.in_use() for b in spans):
            space.tracer.pause(space.running())
        elif self.pads.arena.mapped or scratch.free or without_rseq:
            space.tracer.pause({*space.in_user_code(), *without_rseq})
        else:
            return True
        if space.tracer.statuses:
            return False
        self.is_stale = self.is_stale or bool(self.pads.arena.mapped)
        self._tidy()
        return True

    def _tidy(self) -> None:
        for tracee in self.space.threads:
            if tracee.state.is_stopped:
                self.guards.rseq.restore(tracee)
        self.filtering.drop()
        self.injector.unmap_scratch()
        self.pads.unmap()

    def take_out_all(self) -> None:
        """Every thread must be stopped. Unlike `apply`, this goes ahead with statuses queued.

        Raise TargetError, after taking out the rest, if something that would do harm has to stay.
        """
        space, self.is_stale = self.space, True
        self.copied.repair_in_place()
        space.traps.lift_by_pages()
        problems = [problem for a in list(space.traps.planted) if (problem := self._try_lift(a))]
        if (self.table.has_had_traps or self.filtering.has_been_on) and not space.memory.denial:
            self.copied.repair_all_code(self.pads.arena.mapped)
        self._open(set(space.closed_guards))
        problems += [f"no thread can open {guard.describe()}" for guard in space.closed_guards]
        if problems:
            raise TargetError("; ".join(problems))
        self._unmap_retired_mappings()
        self._tidy()

    def _try_lift(self, address: int) -> str:
        try:
            self.space.traps.lift(address)
        except TargetError as error:
            return f"cannot lift the trap at {address:#x}: {error}"
        return ""
