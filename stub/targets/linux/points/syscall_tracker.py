"""Takes a thread's system calls past the points: around guards, and into watched memory."""

import errno
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets.linux.points.guards import restore_rseq
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls.copies import BufferCopies, can_copy
from stub.targets.linux.syscalls.footprint import REMAPS, Footprint, footprint, written_by_file
from stub.targets.linux.tracee import Call, Tracee
from stub.targets.linux.tracee.syscall import ERESTARTNOINTR


class _InFlight(NamedTuple):
    call: Call
    footprint: Footprint
    gets_copies: bool


class SyscallTracker:
    def __init__(self, tracee: Tracee, installer: Installer, watches: Watches) -> None:
        self._tracee = tracee
        self._installer = installer
        self._watches = watches
        self._flight: _InFlight | None = None
        self._copies: BufferCopies | None = None
        # The latest call that was cut short, which `restart_syscall` would go on with.
        self._interrupted: Call | None = None
        # What the call that has just ended may have written, where watched bytes now differ.
        self._changed: list[range] = []

    def needs(self) -> Footprint:
        """Return what the thread, which stands at a call's entry, needs opened."""
        installer, call = self._installer, self._tracee.syscall.current
        space = installer.space
        resumes = call.name == "restart_syscall"
        if resumes:
            # If we did not see it cut short, treat it as `time`, whose arguments are all pointers.
            call = self._interrupted or call._replace(name="time", arguments=call.arguments[:4])
        guarded = bool(installer.layout.guards)
        found = footprint(space, self._tracee, call, guarded)
        # A lone thread holds nobody up by keeping guards open.
        gets_copies = (
            guarded
            and not resumes
            and len(space.threads) > 1
            and bool(installer.claims.obstacles_to(found.claims).guards)
            and can_copy(found.buffers, space.regions())
            and installer.injector.seccomp.allows_calls(self._tracee)
        )
        self._flight = _InFlight(call, found, gets_copies)
        return Footprint(()) if gets_copies else found

    def note_restart(self) -> None:
        call = self._tracee.syscall.in_progress()
        if call.name not in ("restart_syscall", ""):
            self._interrupted = call

    def begin(self) -> None:
        """The thread is about to be resumed from the call's entry."""
        flight, injector = self._flight, self._installer.injector
        if flight and flight.call.name == "rseq":
            restore_rseq(injector, self._tracee)
        if flight and flight.gets_copies:
            with injector.borrow(self._tracee) as remote:
                self._copies = BufferCopies(injector, remote, flight.footprint.buffers)
                remote.replace_own_call(self._copies.redirected(flight.call))

    def end(self) -> bool:
        """Tidy up at the call's exit. Return whether watched bytes that it may write differ."""
        tracee, installer = self._tracee, self._installer
        flight, copies, self._flight, self._copies = self._flight, self._copies, None, None
        self._changed = []
        if flight is None:
            return False
        call, (claims, _, until_asleep), _ = flight
        if tracee.will_restart_syscall():
            self._interrupted = call
        if copies:
            copies.finish(installer.store)
        elif until_asleep and self._met_guard_after_sleep():
            tracee.set_syscall_result(-ERESTARTNOINTR)
            installer.space.tracer.interrupt(tracee)
        if remapped := [claim.span for claim in claims if claim.rights & REMAPS]:
            installer.note_remap(remapped)
        if installer.table.watches:
            written = [claim.span for claim in claims if claim.rights & (PROT_WRITE | REMAPS)]
            written += written_by_file(installer.space, tracee, call)
            self._changed = list(filter(self._watches.have_changed, written))
        return bool(self._changed)

    def _met_guard_after_sleep(self) -> bool:
        """The thread's claims are released once it sleeps, but the call may then look again."""
        released = not self._installer.claims.of(self._tracee)
        return released and self._tracee.syscall_result() == -errno.EFAULT

    def hits(self) -> list[Hit]:
        return self._watches.changes(self._changed) if self._changed else []

    def abandon(self) -> None:
        if self._copies:
            self._copies.abandon()
        self._flight = self._copies = None
