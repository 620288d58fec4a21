"""Decides what the threads of one address space must claim, and sees what their steps touch."""

from __future__ import annotations

from collections.abc import Sequence
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.api.requests import PointKind
from stub.targets.arch.instructions import LOOKAHEAD, Access
from stub.targets.linux.points import watches
from stub.targets.linux.points.calls import Calls
from stub.targets.linux.points.claims import PASSES, UPDATES, Claim
from stub.targets.linux.points.footprint import ANYTHING, EVERY_MAPPING, SIGNAL_FRAME
from stub.targets.linux.points.layout import EVERY_RIGHT
from stub.targets.linux.thread import LinuxThread, Place
from stub.targets.spans import holding, span

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace

_STEPS_TO_RETRY = 24


class Supervisor:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.calls = Calls(space)
        # Guarded addresses that a thread's next instruction has faulted on.
        self._faults: dict[LinuxThread, set[int]] = {}
        # What the instruction being stepped touches. None: that is not known.
        self._expected: dict[LinuxThread, list[Access] | None] = {}

    def claim(self, threads: Sequence[LinuxThread]) -> bool:
        """Claim what these stopped threads need to go on. Return whether they may be stepped."""
        cover = self._space.cover
        self.calls.release_sleepers()
        for thread in threads:
            cover.claim(thread, self._needs(thread))
        stepped = cover.exposed or cover.is_claimed
        for thread in threads:
            if (stepped or thread.careful_steps) and thread.place not in (
                Place.ENTRY,
                Place.MIDWAY,
            ):
                thread.detour = None
                cover.claim(thread, [*cover.claims_of(thread), *self._step_needs(thread)])
        return stepped

    def _needs(self, thread: LinuxThread) -> Sequence[Claim]:
        if thread.vfork_child:
            # A child that has been let go runs in this memory, and nobody would catch its traps.
            return EVERY_MAPPING.claims if thread.vfork_child.space is self._space else ()
        if thread.place is Place.ENTRY:
            needs = self.calls.claims(thread) if self._space.traced else ()
            # A signal that has been waiting for this call will cut it short at once.
            return [*needs, *ANYTHING.claims] if thread.outbox else needs
        claims = [Claim(span(address, 1), EVERY_RIGHT) for address in self._faults.get(thread, ())]
        if thread.passing is not None or self._space.pads.arena.mapped:
            claims += self._way_past_patch(thread, may_detour=not claims)
        if self._space.cover.layout.guards:
            if thread.place is not Place.EXIT and thread.will_restart_call():
                self.calls.note_restart(thread)
            if thread.enters_handler() or (thread.outbox.is_owing() and thread.was_cut_short()):
                claims += ANYTHING.claims  # for the frame, on whichever stack it goes
        return claims

    def _way_past_patch(self, thread: LinuxThread, may_detour: bool) -> list[Claim]:
        """A detour is best, as it holds nobody up. A step must be of the real instruction."""
        space, pc = self._space, thread.pc
        thread.detour = None
        if thread.passing not in space.planner.breakpoints:
            thread.passing = None
        patch = holding(space.cover.layout.patches, pc)
        runs_free = may_detour and not (
            thread.is_to_step() or thread.outbox or thread.careful_steps
        )
        if thread.passing is None and not (
            patch and patch.pad and (pc > patch.start or not runs_free)
        ):
            return []
        records = space.planner.breakpoints.get(pc, ())
        if runs_free and all(record.mechanism != "guard" for record in records):
            thread.detour = space.pads.copy_of(pc) or space.pads.detour(pc)
        return [] if thread.detour else [Claim(span(pc, 1), PASSES)]

    def _step_needs(self, thread: LinuxThread) -> list[Claim]:
        space, pc = self._space, thread.pc
        claims = []
        patch = holding(space.cover.layout.patches, pc)
        if thread.passing is not None or (patch and patch.pad):
            claims.append(Claim(span(pc, 1), PASSES))
        code = space.read(pc, LOOKAHEAD)
        if not (space.cover.layout.guards or thread.careful_steps) or thread.goes_on_in_kernel(
            code
        ):
            return claims
        accesses = self._expected[thread] = self._accesses(thread, code)
        claims.append(Claim(span(pc, space.arch.instructions.max_length), PROT_EXEC))
        if accesses is None:
            opened = (
                guard for guard in space.cover.layout.guards if guard not in space.cover.closed
            )
            return claims + [Claim(range(guard.start, guard.end), UPDATES) for guard in opened]
        for address, length, reads, writes in accesses:
            claims.append(Claim(span(address, length), PROT_READ * reads | PROT_WRITE * writes))
        return claims

    def _accesses(self, thread: LinuxThread, code: bytes) -> list[Access] | None:
        instructions, pc = self._space.arch.instructions, thread.pc
        if instructions.is_store_exclusive(code):
            # Our stop has doomed it. Go on with care until the program tries the sequence again.
            thread.careful_steps = _STEPS_TO_RETRY
            return []
        accesses = instructions.accesses(code, pc, thread.get_named)
        targets = accesses and instructions.step_targets(code, pc, thread.get_named)
        if accesses and targets and max(targets) > pc + instructions.max_length:
            return [access._replace(writes=True) for access in accesses]  # the whole sequence
        return accesses

    def hits_ahead(self, thread: LinuxThread) -> list[watches.Hit]:
        """Where watchpoints stop a thread before the access: those that its next step hits."""
        if not self._space.arch.triggers.stops_before_access:
            return []
        return watches.ahead(self._space, self._expected.get(thread) or ())

    def take_care_of(self, thread: LinuxThread) -> bool:
        """A data trigger has fired before an access. Return whether a look will tell us more."""
        code = self._space.read(thread.pc, LOOKAHEAD)
        known = self._accesses(thread, code) is not None
        thread.careful_steps = max(thread.careful_steps, known)
        return known

    def guess_fault_address(self, thread: LinuxThread) -> int:
        """A guarded address that the next instruction needs, and has not been tried yet."""
        accesses = self._accesses(thread, self._space.read(thread.pc, LOOKAHEAD)) or ()
        guards, tried = self._space.cover.layout.guards, self._faults.get(thread, ())
        guarded = (a.address for a in accesses if holding(guards, a.address))
        return next((address for address in guarded if address not in tried), thread.pc)

    def is_guard_fault(self, thread: LinuxThread, address: int) -> bool:
        """A fault is the program's own if it comes again with the guard open."""
        cover = self._space.cover
        if holding(cover.layout.guards, address) is None:
            return thread.retired_guards != cover.retired
        faults = self._faults.setdefault(thread, set())
        if address in faults and thread.stepping:
            del self._faults[thread]
            return False
        faults.add(address)
        return True

    def store_for(self, thread: LinuxThread) -> list[watches.Hit] | None:
        """Do a faulting store for the thread, if it is a plain one: that saves five stops."""
        space, pc = self._space, thread.pc
        code = space.read(pc, space.arch.instructions.max_length)
        store = space.arch.instructions.plain_store(code, pc, thread.get_named)
        if store is None or not self._can_store(span(store.address, len(store.data))):
            return None
        try:
            space.store(store.address, store.data)
        except TargetError:  # a shared mapping
            return None
        thread.set(space.arch.pc, store.next_pc)
        thread.face_breakpoint()
        self._faults.pop(thread, None)
        return watches.of_accesses(space, [Access(store.address, len(store.data), False, True)])

    def _can_store(self, addresses: range) -> bool:
        space = self._space
        guard = holding(space.cover.layout.guards, addresses.start)
        if not guard or addresses.stop > guard.end or not guard.protection & PROT_WRITE:
            return False
        # Our write need not be atomic, so no other thread may be looking.
        if any(t.place not in (Place.ENTRY, Place.MIDWAY) for t in space.tracer.running):
            return False
        before = space.arch.triggers.stops_before_access
        return not any(record.triggers or before for record in watches.touching(space, addresses))

    def step_ended(self, thread: LinuxThread) -> list[watches.Hit]:
        """The guarded watchpoints that the thread's instruction has hit."""
        space = self._space
        thread.careful_steps = max(0, thread.careful_steps - 1)
        faults = (self._faults.get if thread.careful_steps else self._faults.pop)(thread, set())
        accesses = self._expected.pop(thread, [])
        if accesses is not None:
            return watches.of_accesses(space, accesses)
        guarded = [record for record in space.planner.watches if not record.triggers]
        hits = watches.changes(space, guarded, [c.span for c in space.cover.claims_of(thread)])
        reads = watches.of_accesses(space, [Access(address, 1, True, False) for address in faults])
        return hits + [hit for hit in reads if not hits or hit.record.point.kind is PointKind.READ]

    def handler_entered(self, thread: LinuxThread) -> list[watches.Hit]:
        """The watchpoints that the kernel has overwritten with a signal frame."""
        self._faults.pop(thread, None)
        frame = span(thread.get(self._space.arch.sp), SIGNAL_FRAME)
        return watches.changes(self._space, self._space.planner.watches, [frame])

    def stopped(self, thread: LinuxThread) -> None:
        self._expected.pop(thread, None)
        self._space.cover.release(thread)

    def forget(self, thread: LinuxThread) -> None:
        self.stopped(thread)
        self._faults.pop(thread, None)
        self.calls.forget(thread)
