"""Takes a thread's system calls past the points: around guards, and into watched memory."""

import errno
from mmap import PROT_EXEC
from typing import NamedTuple

from stub.targets.linux.points.blame import Blame
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls import footprint
from stub.targets.linux.syscalls.copies import BufferCopies, copy_buffers
from stub.targets.linux.syscalls.footprint import EVERY_GUARD, EVICTION, MAPPING_CALLS, Footprint
from stub.targets.linux.tracee import Call, Tracee
from stub.targets.linux.tracee.syscall import ERESTARTNOINTR
from stub.targets.spans import span

_LACK_OF_ROOM = (-errno.ENOMEM, -errno.EEXIST, -errno.EAGAIN)


class _InFlight(NamedTuple):
    call: Call
    footprint: Footprint
    copies: BufferCopies | None


class SyscallTracker:
    def __init__(
        self, tracee: Tracee, installer: Installer, watches: Watches, blame: Blame
    ) -> None:
        self._tracee = tracee
        self._installer = installer
        self._watches = watches
        self._blame = blame
        self._flight: _InFlight | None = None
        self._has_begun = False
        # What is compared at this entry. It stays the same while other threads are heard from.
        self._suspected: list[range] = []
        # The latest call that was cut short, which `restart_syscall` would go on with.
        self._interrupted: Call | None = None
        # This call has failed for lack of room, and is made again with nothing of ours mapped.
        self._crowded_out: Call | None = None
        # The call that has just ended, and what it may have written where watched bytes differ.
        self._changes: tuple[_InFlight, list[range]] | None = None

    def needs(self) -> Footprint:
        """Return what the thread, which stands at a call's entry, needs opened."""
        call = self._tracee.syscall.current
        resumes = call.name == "restart_syscall"
        # The registers still hold the first call's arguments, which tell if that is the one we saw.
        if resumes and self._interrupted and self._interrupted.arguments == call.arguments:
            call = self._interrupted
        found = self._footprint(call)
        copies = None if resumes else self._copies_for(found)
        self._flight = _InFlight(call, found, copies)
        if copies:
            return footprint.NOTHING
        if call.operation in MAPPING_CALLS or found.remapped():
            return self._with_room(call, found)
        return found

    def _footprint(self, call: Call) -> Footprint:
        installer = self._installer
        return footprint.footprint(
            installer.space, self._tracee, call, bool(installer.layout.guards)
        )

    def _with_room(self, call: Call, found: Footprint) -> Footprint:
        installer = self._installer
        if call == self._crowded_out or found.evicts:
            return EVICTION
        if installer.holds_memory(found.remapped()):
            return EVICTION._replace(evicts=tuple(found.remapped()))
        if installer.layout.guards and installer.guards.depend_on_mappings():
            return found._replace(claims=found.claims + EVERY_GUARD.claims)
        return found

    def _copies_for(self, found: Footprint) -> BufferCopies | None:
        """A lone thread holds nobody up by keeping guards open."""
        installer, claims = self._installer, self._installer.claims
        if not (found.buffers and installer.layout.guards and len(installer.space.threads) > 1):
            return None
        in_the_way = claims.obstacles_to(found.claims).guards.difference(installer.guards.refused)
        if claims.evicting or not in_the_way:
            return None
        return copy_buffers(installer.injector, self._tracee, found.buffers)

    def note_restart(self) -> None:
        call = self._tracee.syscall.in_progress()
        if call.name not in ("restart_syscall", ""):
            self._interrupted = call

    def earlier_changes(self) -> list[range]:
        """At a call's entry, find the changes that are there already, and so are not its doing."""
        if not (self._flight and self._installer.compares()):
            return []
        self._suspected = self._suspected or self._blame.due_for_comparing()
        return self._blame.unexplained(self._tracee, self._written(self._flight) + self._suspected)

    def _written(self, flight: _InFlight) -> list[range]:
        space, watched = self._installer.space, (r.span for r in self._installer.table.watches)
        through_file = footprint.written_by_file(space, self._tracee, flight.call, watched)
        return flight.footprint.written() + through_file

    def begin(self) -> None:
        """The thread is about to be resumed from the call's entry."""
        flight, self._has_begun, self._suspected = self._flight, True, []
        if flight and flight.call.name == "rseq":
            self._installer.guards.rseq.restore(self._tracee)
        if flight and flight.copies:
            flight.copies.redirect(flight.call)

    def end(self) -> bool:
        """Tidy up at the call's exit. Return whether watched bytes that it may write differ."""
        tracee, flight, self._changes = self._tracee, self._flight, None
        if flight is None or not self._has_begun:
            self.abandon()
            return False
        self._flight, self._has_begun = None, False
        if tracee.will_restart_syscall():
            self._interrupted = flight.call
        if flight.copies:
            flight.copies.finish(self._installer.store)
        mapped = self._note_mappings(flight)
        if self._met_guard_after_sleep(flight) or self._was_crowded_out(flight.call):
            tracee.set_syscall_result(-ERESTARTNOINTR)
            self._installer.space.tracer.interrupt(tracee)
        if self._installer.compares():
            spans = self._written(flight) + mapped
            if flight.footprint.is_exact:
                changed = list(filter(self._watches.have_changed, spans))
            else:
                changed = self._blame.unexplained(tracee, spans, only_exact=True)
            self._changes = (flight, changed) if changed else None
        return self._changes is not None

    def _note_mappings(self, flight: _InFlight) -> list[range]:
        """Return what the call has mapped, if its arguments did not say where."""
        installer, call = self._installer, flight.call
        if flight.footprint is footprint.ANYTHING:
            installer.space.mappings_changed_elsewhere()
        if not (remapped := flight.footprint.remapped()):
            return []
        result = self._tracee.syscall_result() or 0
        if call.name == "brk":
            installer.space.note_heap_end(result)
        fresh = footprint.newly_mapped(call, result)
        installer.note_remap([*remapped, fresh])
        if any(map(self._watches.touching, (*remapped, fresh))):
            self._blame.forget()
        if call.name.endswith("mprotect") and call.arguments[2] & PROT_EXEC:
            # The program may have made code of a copy of ours. A call that fails may do a part.
            code = span(*call.arguments[:2])
            installer.copied.repair_within(code if result == 0 else range(0))
            installer.filtering.note_new_code(code)
        elif fresh and (call.name == "mremap" or call.arguments[2] & PROT_EXEC):
            installer.filtering.note_new_code(fresh)
        return [fresh]

    def _met_guard_after_sleep(self, flight: _InFlight) -> bool:
        """The thread's claims are released once it sleeps, but the call may then look again."""
        released = flight.footprint.until_asleep and not self._installer.claims.of(self._tracee)
        return released and self._tracee.syscall_result() == -errno.EFAULT

    def _was_crowded_out(self, call: Call) -> bool:
        """Our memory counts against the program's limits, and a guard adds to its mappings."""
        if call.operation not in MAPPING_CALLS:
            return False
        installer, result = self._installer, self._tracee.syscall_result() or 0
        has_failed = (
            0 <= result < call.arguments[0] if call.name == "brk" else result in _LACK_OF_ROOM
        )
        is_ours = installer.holds_memory() or bool(installer.space.closed_guards)
        retries = has_failed and is_ours and call != self._crowded_out
        self._crowded_out = call if retries else None
        return retries

    def hits(self) -> list[Hit]:
        if self._changes is None:
            return []
        (call, found, _), spans = self._changes
        return self._blame.on_call(call, found.is_exact, spans)

    def abandon(self) -> None:
        if self._flight and self._flight.copies:
            self._flight.copies.abandon()
        self._flight, self._has_begun = None, False
