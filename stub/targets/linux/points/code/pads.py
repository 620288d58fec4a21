"""The pads in one address space, and the ways in and out of them.

No stop is ever seen inside a pad: a thread found there is first turned back into one that stands
in the program. So neither gdb nor a signal handler meets our code, and it can go at any stop.
"""

import time
from bisect import insort
from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Union

from stub.targets import TargetError
from stub.targets.arch.pads import NoPad, Origin, Pad, Site
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.points.code.arena import Arena
from stub.targets.linux.points.code.sections import CriticalSections
from stub.targets.linux.tracee import Tracee
from stub.targets.spans import holding, span
from stub.targets.tracing.plans import Plan

if TYPE_CHECKING:
    from stub.targets.pads.site import Filter

_MOST_REWRITES = 16
# A pad is given up if trapline works for this share of the time in which so many branches land
# inside its jump. A share of the time means the same on a slow machine as on a fast one.
_BUSY_SHARE, _LANDINGS_JUDGED = 1 / 20, 200
_WORD = 8
# A pad tests conditions, collects trace frames, filters a call or, as a detour, does nothing.
Recipe = Union[tuple[bytes, ...], Plan, "Filter", None]
# Filters come by the hundred, so the first one brings room for the others.
_ROOM_FOR_FILTERS = 1 << 19


class NotYet(NoPad):
    """No thread can map memory at this stop."""


@dataclass(eq=False, slots=True)
class Built:
    """A pad, or the reason for none, and the program's bytes that this holds for."""

    site: int
    replaces: bytes
    pad: Pad | None
    refusal: str = ""
    fakes_call: bool = False
    landings: int = 0
    # The wall time and trapline's CPU time at the first of the landings that are being judged.
    counting_since: tuple[float, float] = (0, 0)


class _Placed(NamedTuple):
    """Code of ours in which a thread can stop."""

    start: int
    end: int
    built: Built


class Pads:
    def __init__(
        self, injector: Injector, arena: Arena, sections: CriticalSections, evicting: Sized
    ) -> None:
        self._injector = injector
        self.space = injector.space
        self.arena = arena
        self._sections = sections
        self._evicting = evicting
        self._built: dict[tuple[int, Recipe], Built] = {}
        self._builds: Counter[tuple[int, Recipe]] = Counter()
        self._placed: list[_Placed] = []
        # The instructions that begin inside a jump. Their first bytes are made to trap.
        self._inner: dict[int, Built] = {}
        self._hops: dict[int, Built] = {}
        # Threads that are still in a pad, though its transaction has been undone.
        self._undone: set[Tracee] = set()

    def pad(self, address: int, recipe: Recipe) -> Built:
        """Raise NoPad if there can be none."""
        self.check_room()
        built = self._built.get((address, recipe))
        if built is None or not self._is_current(built):
            built = self._built[address, recipe] = self._build(address, recipe)
        if built.refusal:
            raise NoPad(built.refusal)
        # Both of these can become true after the pad has been built.
        if self._sections.cover(span(address, len(built.replaces))):
            raise NoPad("the code belongs to a restartable sequence, and must stay where it is")
        if built.fakes_call and self._has_shadow_stack():
            raise NoPad("a call would have to move, which the program's shadow stack forbids")
        return built

    def _has_shadow_stack(self) -> bool:
        """A new thread inherits the setting, so the first one that is stopped speaks for all."""
        tracee = next((each for each in self.space.threads if each.state.is_stopped), None)
        if tracee is None:
            raise NotYet("no thread has stopped to show whether it has a shadow stack")
        return tracee.has_shadow_stack()

    def check_room(self) -> None:
        if self._evicting:
            raise NotYet("the program needs our memory out of its way")

    def detour(self, address: int) -> int | None:
        """Return a copy of the instruction at an address, by which a thread can pass a trap."""
        try:
            pad = self.pad(address, None).pad
        except NoPad:
            return None
        return pad and pad.copies[address]

    def _is_current(self, built: Built) -> bool:
        return self.space.read(built.site, len(built.replaces)) == built.replaces

    def _build(self, address: int, recipe: Recipe) -> Built:
        from stub.targets.pads import CODE_LENGTH, Filter, examine_recipe

        arch, code = self.space.arch, self.space.read(address, CODE_LENGTH)
        if self._builds[address, recipe] >= _MOST_REWRITES:
            return Built(address, b"", None, "the program keeps rewriting this code")
        try:
            site = examine_recipe(arch, address, code, recipe)
            placed = self._place(site, _ROOM_FOR_FILTERS if isinstance(recipe, Filter) else 0)
            built = Built(address, code[: len(site.covered)], placed, "", site.fakes_call)
        except (NotYet, ptrace.ThreadGone):
            raise
        except (NoPad, TargetError) as error:
            built = Built(address, code[: arch.instructions.max_length], None, str(error))
        self._builds[address, recipe] += 1
        if pad := built.pad:
            insort(self._placed, _Placed(pad.address, pad.address + len(pad.code), built))
            if address in pad.origins:  # Its jump lies in padding, which only a short jump reaches.
                self._hops[address] = built
            self._inner.update({pc: built for pc in pad.copies if pc != address})
        return built

    def _place(self, site: Site, room: int) -> Pad:
        address = self.arena.take_mapped(site)
        if address is None:
            tracee = self._injector.injectable_thread()
            if tracee is None:
                raise NotYet("no thread could map memory for it yet")
            with self._injector.borrow(tracee) as remote:
                address = self.arena.take_fresh(site, remote, room)
        pad = site.build(address)
        self.space.memory.write(address, pad.code)
        return pad

    def _origin_at(self, pc: int) -> tuple[Origin, Built] | None:
        placed = holding(self._placed, pc)
        built = placed.built if placed else self._hops.get(pc)
        if built and not (placed or self.space.traps.was_planted(pc)):
            return None
        return (built.pad.origin_at(pc), built) if built and built.pad else None

    def leave(self, tracee: Tracee) -> tuple[Origin, Built] | None:
        """If a stopped thread is in a pad, put it where it would be in the program."""
        registers, arch = tracee.registers, tracee.arch
        found = self._origin_at(registers.pc) if self._placed else None
        if not found:
            return None
        inside = registers.pc
        self.undo_transaction(tracee)
        self._undone.discard(tracee)
        values = found[0].registers(arch.pc, arch.sp, registers.get_named, self._read_word)
        for name, value in values.items():
            registers.set(arch.register_file.by_name[name], value)
        if (info := tracee.signals.received) and siginfo.is_fault(info):
            tracee.signals.replace_received(siginfo.moved(info, inside, registers.pc))
        return found

    def undo_transaction(self, tracee: Tracee) -> None:
        """Undo any that a stopped thread is in the midst of. It must then leave before it runs."""
        found = self._origin_at(tracee.registers.pc)
        transaction = found and found[0].transaction
        if not transaction or tracee in self._undone:
            return
        self._undone.add(tracee)
        if not (transaction.unless and tracee.registers.get_named(transaction.unless)):
            memory = self.space.memory
            for cell in transaction.cells:
                memory.write(cell, memory.read(cell + _WORD, _WORD))
            memory.write(transaction.lock, bytes(_WORD))

    def _read_word(self, address: int) -> int:
        arch = self.space.arch
        return int.from_bytes(self.space.memory.read(address, arch.word_size), arch.byte_order)

    def is_inside_jump(self, address: int) -> bool:
        """Whether a thread that trapped at an address had landed inside one of our jumps."""
        built = self._inner.get(address)
        return bool(built and self.space.traps.was_planted(built.site) and self._is_current(built))

    def note_landing(self, address: int) -> bool:
        """Return whether such landings have become so frequent that the pad must go."""
        built, now = self._inner[address], (time.monotonic(), time.process_time())
        if built.landings % _LANDINGS_JUDGED == 0:
            (began, worked), built.counting_since = built.counting_since, now
            if built.landings and now[1] - worked > _BUSY_SHARE * (now[0] - began):
                built.refusal = "a busy branch lands inside the bytes that a jump would cover"
        built.landings += 1
        return bool(built.refusal)

    def unmap(self) -> None:
        """Every jump must have been lifted, and no thread may be running in user code."""
        if self.arena.mapped:
            self._injector.unmap(self.abandon)

    def abandon(self) -> list[range]:
        """Use none of the pads again. Return the pages that they were in."""
        for table in (self._built, self._builds, self._placed, self._inner, self._hops):
            table.clear()
        return self.arena.give_up()
