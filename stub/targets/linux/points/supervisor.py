"""Decides what the threads of one address space must claim, and sees what their steps touch."""

from __future__ import annotations

from collections.abc import Sequence
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.arch.instructions import Access
from stub.targets.linux.points import watches
from stub.targets.linux.points.calls import Calls
from stub.targets.linux.points.cover import PASSES
from stub.targets.linux.points.footprint import (
    ANYTHING,
    EVERY_MAPPING,
    SIGNAL_FRAME,
    UPDATES,
    Claim,
)
from stub.targets.linux.points.layout import EVERY_RIGHT
from stub.targets.linux.thread import LinuxThread, Place
from stub.targets.requests import PointKind
from stub.targets.spans import holding, span

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace


class Supervisor:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.calls = Calls(space)
        # Guarded addresses that a thread's next instruction has faulted on.
        self._faults: dict[LinuxThread, set[int]] = {}
        # What the instruction being stepped touches. None: that is not known.
        self._expected: dict[LinuxThread, list[Access] | None] = {}

    def claim(self, threads: Sequence[LinuxThread]) -> None:
        """Claim what these stopped threads need in order to go on."""
        cover = self._space.cover
        self.calls.release_sleepers()
        for thread in threads:
            cover.claim(thread, self._needs(thread))
        if cover.layout.guards and (cover.exposed or cover.is_claimed):
            for thread in threads:
                if not thread.goes_on_in_kernel():
                    cover.claim(thread, [*cover.claims_of(thread), *self._step_needs(thread)])

    def _needs(self, thread: LinuxThread) -> Sequence[Claim]:
        if thread.vfork_child:
            # A child that has been let go runs in this memory, and nobody would catch its traps.
            return EVERY_MAPPING.claims if thread.vfork_child.space is self._space else ()
        if thread.place is Place.ENTRY:
            needs = self.calls.claims(thread) if self._space.traced else ()
            # A signal that has been waiting for this call will cut it short at once.
            return [*needs, *ANYTHING.claims] if thread.outbox else needs
        claims = [Claim(span(address, 1), EVERY_RIGHT) for address in self._faults.get(thread, ())]
        if thread.passing is not None:
            claims.append(Claim(span(thread.passing, 1), PASSES))
        if self._space.cover.layout.guards:
            if thread.place is not Place.EXIT and thread.will_restart_call():
                self.calls.note_restart(thread)
            if thread.enters_handler() or (thread.awaits_signal() and thread.was_cut_short()):
                claims += ANYTHING.claims  # for the frame, on whichever stack it goes
        return claims

    def _step_needs(self, thread: LinuxThread) -> list[Claim]:
        space, pc = self._space, thread.pc
        instructions = space.arch.instructions
        code = space.read(pc, instructions.max_length)
        accesses = self._expected[thread] = instructions.accesses(code, pc, thread.get_named)
        claims = [Claim(span(pc, instructions.max_length), PROT_EXEC)]
        if accesses is None:
            opened = (
                guard for guard in space.cover.layout.guards if guard not in space.cover.closed
            )
            return claims + [Claim(range(guard.start, guard.end), UPDATES) for guard in opened]
        for address, length, reads, writes in accesses:
            claims.append(Claim(span(address, length), PROT_READ * reads | PROT_WRITE * writes))
        return claims

    def is_guard_fault(self, thread: LinuxThread, address: int) -> bool:
        """A fault is the program's own if it comes again with the guard open."""
        cover = self._space.cover
        if holding(cover.layout.guards, address) is None:
            return thread.retired_guards != cover.retired
        faults = self._faults.setdefault(thread, set())
        if address in faults:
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
            space.traps.write(store.address, store.data)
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
        return not any(record.triggers for record in watches.touching(space, addresses))

    def step_ended(self, thread: LinuxThread) -> list[watches.Hit]:
        """The guarded watchpoints that the thread's instruction has hit."""
        space = self._space
        faults = self._faults.pop(thread, ())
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
