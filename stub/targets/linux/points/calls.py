"""Takes system calls past the points: around guards, over traps, and into watched memory."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from dataclasses import dataclass
from mmap import PROT_WRITE
from typing import TYPE_CHECKING

from stub.targets.linux import procfs
from stub.targets.linux.injection import injecting
from stub.targets.linux.points import forced, watches
from stub.targets.linux.points.bounce import Bounce, can_bounce
from stub.targets.linux.points.claims import REMAPS, Claim
from stub.targets.linux.points.footprint import Footprint, changed_through_file, footprint
from stub.targets.linux.thread import ERESTARTNOINTR, Call, LinuxThread

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace


@dataclass(slots=True)
class _InFlight:
    call: Call
    footprint: Footprint
    to_bounce: bool
    bounce: Bounce | None = None
    slept: bool = False


class Calls:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._in_flight: dict[LinuxThread, _InFlight] = {}
        self._falling_asleep: dict[LinuxThread, _InFlight] = {}
        self._interrupted: dict[LinuxThread, Call] = {}

    def claims(self, thread: LinuxThread) -> Sequence[Claim]:
        """What a thread that stands at a call's entry needs opened."""
        space, call = self._space, thread.call
        interrupted = self._interrupted.get(thread)
        resumes = call.name == "restart_syscall"
        if resumes:
            # It goes on with a wait. Only the arguments say which, unless we saw it cut short.
            call = interrupted or call._replace(name="time", arguments=call.arguments[:4])
        elif call.name == "rseq":
            space.cover.rseq.may_have_moved(thread)
        found = footprint(thread, call)
        blocked = bool(space.cover.layout.guards and space.cover.obstacles(found.claims).guards)
        # A lone thread holds nobody up by keeping guards open.
        to_bounce = blocked and not resumes and len(space.threads) > 1
        to_bounce = to_bounce and can_bounce(thread, found.buffers)
        to_bounce = to_bounce and space.sandboxes.allows_calls(thread)
        flight = self._in_flight[thread] = _InFlight(call, found, to_bounce)
        if blocked and found.until_asleep:
            self._falling_asleep[thread] = flight
        return () if to_bounce else found.claims

    def note_restart(self, thread: LinuxThread) -> None:
        call = thread.call_in_progress()
        if call.name not in ("restart_syscall", ""):
            self._interrupted[thread] = call

    def release_sleepers(self) -> None:
        for thread, flight in list(self._falling_asleep.items()):
            if thread.running and procfs.is_asleep(thread.tid):
                flight.slept = True
                del self._falling_asleep[thread]
                self._space.cover.release(thread)

    def begin(self, thread: LinuxThread) -> None:
        flight = self._in_flight.get(thread)
        if flight is None:
            return
        if flight.call.name == "rseq":
            self._space.cover.rseq.restore(thread)
            self._space.cover.rseq.may_have_moved(thread)
        if flight.to_bounce:
            with injecting(thread) as injector:
                flight.bounce = Bounce(injector, flight.footprint.buffers)
                injector.entering = flight.bounce.redirected(flight.call)

    def end(self, thread: LinuxThread) -> list[range]:
        """At a call's exit: tidy up. Return what it may have written, if watched bytes differ."""
        space = self._space
        self._falling_asleep.pop(thread, None)
        flight = self._in_flight.pop(thread, None)
        if flight is None:
            return []
        if flight.call.name != "restart_syscall" and thread.will_restart_call():
            self._interrupted[thread] = flight.call
        if flight.bounce:
            flight.bounce.finish()
        if flight.slept and thread.call_result() == -errno.EFAULT:
            thread.set(space.arch.syscalls.result, -ERESTARTNOINTR)
            space.tracer.interrupt(thread)
        if forced.is_about_our_signal(flight.call):
            thread.process.signal_actions.stale = True
        if flight.call.name in ("seccomp", "prctl"):
            space.sandboxes.may_have_changed()
        if remapped := [claim for claim in flight.footprint.claims if claim.rights & REMAPS]:
            self._follow_remap(remapped)
        if not space.planner.watches:
            return []
        written = [c.span for c in flight.footprint.claims if c.rights & (PROT_WRITE | REMAPS)]
        written += changed_through_file(thread, flight.call)
        return [addresses for addresses in written if watches.has_changed(space, addresses)]

    def _follow_remap(self, claims: list[Claim]) -> None:
        space = self._space
        space.mappings_may_change()
        spans = [claim.span for claim in claims]
        if any(map(space.pads.arena.overlaps, spans)):
            space.pads.abandon()
            space.layout_is_stale = True
        if space.cover.layout.incomplete or any(map(space.planner.has_software_point_in, spans)):
            space.layout_is_stale = True

    def forget(self, thread: LinuxThread) -> None:
        self._falling_asleep.pop(thread, None)
        self._interrupted.pop(thread, None)
        flight = self._in_flight.pop(thread, None)
        if flight and flight.bounce:
            flight.bounce.abandon()
