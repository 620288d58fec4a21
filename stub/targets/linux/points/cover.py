"""Keeps an address space's traps and guards in place, except where a thread needs them away.

A thread claims the memory that its next instruction, system call or signal frame will use.
Whatever of ours stands in the way is opened until that thread stops again. While anything is
open the space is exposed, and every thread that runs is stepped, so that none gets by unseen.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from mmap import PROT_WRITE
from typing import TYPE_CHECKING, NamedTuple

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.points.claims import PASSES, REMAPS, Claim
from stub.targets.linux.points.layout import Guard, Layout, Patch, lay_out
from stub.targets.linux.points.records import Record
from stub.targets.linux.points.rseq import Rseq
from stub.targets.linux.thread import LinuxThread, Place
from stub.targets.patching.ledger import jumps_in_place
from stub.targets.spans import common, overlapping

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace


class Obstacles(NamedTuple):
    guards: set[Guard]
    patches: set[int]


class Cover:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.rseq = Rseq()
        self.layout = Layout()
        self.closed: set[Guard] = set()
        self.exposed = False
        # Counts the guards that have gone for good. A thread may have run into one just before.
        self.retired = 0
        self._claims: dict[LinuxThread, Sequence[Claim]] = {}
        self._obstacles: dict[LinuxThread, Obstacles] = {}
        self._unwritable: set[int] = set()
        self._refused: set[Guard] = set()
        self._settled = True
        self._jumps: list[range] | None = None

    @property
    def is_claimed(self) -> bool:
        return bool(self._obstacles)

    def lay_out_again(self) -> None:
        space = self._space
        self.layout = lay_out(
            filter(self._is_reachable, space.planner.in_software),
            space.regions,
            space.arch.trap,
            self._unwritable,
            space.options.rewrites,
        )
        self._refused &= set(self.layout.guards)
        self._settled = False
        for thread, claims in list(self._claims.items()):
            self.claim(thread, claims)

    def _is_reachable(self, record: Record) -> bool:
        """A breakpoint inside a live patch's jump is never hit, and its trap would break that."""
        if self._jumps is None:
            self._jumps = jumps_in_place(self._space.regions(), self._space.read)
        kind, address, _ = record.point
        if kind.is_watch or not any(address in jump[1:] for jump in self._jumps):
            return True
        record.reason = "it needs none: a live patch has replaced this code"
        return False

    def forget_jumps(self) -> None:
        self._jumps = None

    def claim(self, thread: LinuxThread, claims: Sequence[Claim]) -> None:
        """Replace a thread's claims."""
        self.release(thread)
        if claims:
            self._claims[thread] = claims
            obstacles = self.obstacles(claims)
            if obstacles.guards or obstacles.patches:
                self._obstacles[thread] = obstacles
                self._settled = False

    def claims_of(self, thread: LinuxThread) -> Sequence[Claim]:
        return self._claims.get(thread, ())

    def release(self, thread: LinuxThread) -> None:
        self._claims.pop(thread, None)
        if self._obstacles.pop(thread, None):
            self._settled = False

    def obstacles(self, claims: Iterable[Claim]) -> Obstacles:
        found = Obstacles(set(), set())
        for addresses, rights in claims:
            if rights & REMAPS and self._space.pads.arena.overlaps(addresses):
                found.patches.update(patch.start for patch in self.layout.patches if patch.pad)
            if rights & REMAPS or rights == PASSES:
                found.patches.update(self._patches_in(addresses))
            for guard in overlapping(self.layout.guards, addresses):
                if rights & (guard.denied | REMAPS):
                    found.guards.add(guard)
                if rights & guard.denied & PROT_WRITE:
                    found.patches.update(self._patches_in(common(addresses, range(*guard[:2]))))
        return found

    def _patches_in(self, addresses: range) -> list[int]:
        return [patch.start for patch in overlapping(self.layout.patches, addresses)]

    def settle(self) -> bool:
        """Bring the process into line. False: threads were paused, and must be seen to first."""
        if self._settled:
            return True
        guards = set(self.layout.guards) - self._refused
        patches = {patch.start: patch for patch in self.layout.patches}
        for obstacles in self._obstacles.values():
            guards -= obstacles.guards
            for address in obstacles.patches:
                patches.pop(address, None)
        to_open, to_close = self.closed - guards, guards - self.closed
        to_lift, to_plant = self._patch_changes(patches)
        if self._pause_for(to_open, to_close, self._involves_jumps(to_lift, to_plant)):
            return False
        self._open(to_open)
        self._close(to_close)
        self._change_patches(to_lift, to_plant)
        all_planted = len(self._space.traps.planted) == len(self.layout.patches)
        self.exposed = not (all_planted and self.closed.issuperset(self.layout.guards))
        self._settled = self.closed == guards
        return True

    def take_out_all(self) -> None:
        """With every thread stopped. Unlike `settle`, it waits for no other process's news."""
        self._settled = False
        self._change_patches(list(self._space.traps.planted), [])
        self._open(set(self.closed))

    def _patch_changes(self, wanted: dict[int, Patch]) -> tuple[list[int], list[Patch]]:
        planted = self._space.traps.planted
        to_lift = [a for a in planted if a not in wanted or wanted[a].code != planted[a].code]
        return to_lift, [wanted[a] for a in wanted.keys() - planted | wanted.keys() & to_lift]

    def _involves_jumps(self, to_lift: list[int], to_plant: list[Patch]) -> bool:
        planted, trap = self._space.traps.planted, self._space.arch.trap
        return any(planted[a].code != trap for a in to_lift) or any(p.pad for p in to_plant)

    def _pause_for(self, to_open: set[Guard], to_close: set[Guard], jumps: bool) -> bool:
        space = self._space
        if jumps:  # a thread could fetch half of one
            space.stop_user_code()
        elif to_open or to_close or self._obstacles:
            space.stop_free_runners()
        if to_close:
            space.tracer.pause(self._rseq_threads(to_close))
        return bool(space.tracer.unhandled)

    def _rseq_threads(self, guards: set[Guard]) -> list[LinuxThread]:
        ordered = sorted(guards)
        return [t for t in self._space.threads if not t.gone and self.rseq.may_be_in(t, ordered)]

    def _open(self, guards: set[Guard]) -> None:
        thread = self._space.borrowable_thread() if guards else None
        if thread is None:
            return
        self.retired += not guards <= set(self.layout.guards)
        with injecting(thread, to_undo=True) as injector:
            for guard in guards:
                with suppress(CallFailed):  # it is no longer mapped
                    injector.call(
                        "mprotect", guard.start, guard.end - guard.start, guard.protection
                    )
                self.closed.remove(guard)  # only now, so that after any error it is tried again

    def _close(self, guards: set[Guard]) -> None:
        """Guards stay open, which is slow but sound, until a thread is fit to close them."""
        thread = self._space.borrowable_thread() if guards else None
        if thread is None or not can_inject_freely(thread):
            return
        in_the_way = self._rseq_threads(guards)
        if any(t.running or t.place is Place.MIDWAY for t in in_the_way):
            return
        try:
            for other in in_the_way:
                self.rseq.suspend(other)
            with injecting(thread) as injector:
                for guard in guards:
                    # A stack grows with the rights of its lowest page: make it grow past ours.
                    self._space.memory.read(guard.start - 1, 1)
                    rights = guard.protection & ~guard.denied
                    injector.call("mprotect", guard.start, guard.end - guard.start, rights)
                    self.closed.add(guard)
        except CallFailed as error:
            warn(f"cannot guard a page, so the program will be stepped, which is slow: {error}")
            self._refused |= guards - self.closed

    def _change_patches(self, to_lift: list[int], to_plant: list[Patch]) -> None:
        space = self._space
        for address in to_lift:
            space.traps.lift(address)
        for patch in to_plant:
            if patch.pad and space.read(patch.start, len(patch.replaces)) != patch.replaces:
                space.layout_is_stale = True  # the program has rewritten what the pad copies
                continue
            try:
                space.traps.plant(patch.start, patch.code)
            except TargetError:
                self._unwritable.add(patch.start)
                space.layout_is_stale = True
