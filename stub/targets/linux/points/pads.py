"""The pads in one address space, and the ways in and out of them.

No stop is ever seen inside a pad: a thread found there is first turned back into one that stands
in the program. So neither gdb nor a signal handler meets our code, and it can go at any stop.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.arch.pads import NoPad, Origin, Pad, Site
from stub.targets.linux import siginfo
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.points.arena import Arena
from stub.targets.linux.points.recipes import Detour, Recipe
from stub.targets.linux.ptrace import ThreadGone
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import holding

if TYPE_CHECKING:
    from stub.targets.linux.space import AddressSpace

_MOST_REWRITES = 16
_BUSY_LANDINGS = 200  # in a second

_WORD = 8

# A site, and what to do there.
_Key = tuple[int, Recipe]


class NotYet(NoPad):
    """No thread is fit to map memory at this stop."""


@dataclass(eq=False, slots=True)
class Built:
    """A pad, or the reason for none, and the program's bytes that this holds for."""

    site: int
    replaces: bytes
    pad: Pad | None
    refusal: str = ""
    landings: int = 0
    counting_since: float = 0


class Pads:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.arena = Arena()
        self._built: dict[_Key, Built] = {}
        self._builds: Counter[_Key] = Counter()
        self._origins: dict[int, tuple[Origin, Built]] = {}
        # The instructions that begin inside a jump. Their first bytes are made to trap.
        self._inner: dict[int, Built] = {}
        # Threads that are still in a pad, though its transaction has been undone.
        self._undone: set[LinuxThread] = set()

    def pad(self, address: int, recipe: Recipe) -> Built:
        """Raise NoPad if there can be none."""
        key = (address, recipe)
        built = self._built.get(key)
        if built is None or self._space.read(address, len(built.replaces)) != built.replaces:
            built = self._built[key] = self._build(key)
        if built.refusal:
            raise NoPad(built.refusal)
        return built

    def detour(self, address: int) -> int | None:
        """A copy of the instruction at an address, by which a thread can get past a trap."""
        try:
            pad = self.pad(address, Detour()).pad
        except NoPad:
            return None
        return pad and pad.copies[address]

    def _build(self, key: _Key) -> Built:
        from stub.targets.pads import CODE_LENGTH

        (address, recipe), arch = key, self._space.arch
        code = self._space.read(address, CODE_LENGTH)
        if self._builds[key] >= _MOST_REWRITES:
            return Built(address, b"", None, "the program keeps rewriting this code")
        try:
            site = recipe.examine(arch, address, code)
            built = Built(address, code[: len(site.covered)], self._place(site))
        except (NotYet, ThreadGone):
            raise
        except (NoPad, TargetError) as error:
            built = Built(address, code[: arch.instructions.max_length], None, str(error))
        self._builds[key] += 1
        if pad := built.pad:
            self._origins.update({pc: (origin, built) for pc, origin in pad.origins.items()})
            self._inner.update({pc: built for pc in pad.copies if pc != address})
        return built

    def _place(self, site: Site) -> Pad:
        space = self._space
        address = self.arena.take_mapped(site)
        if address is None:
            thread = space.borrowable_thread()
            if thread is None or not can_inject_freely(thread):
                raise NotYet("no thread could map memory for it yet")
            space.mappings_may_change()
            with injecting(thread) as injector:
                address = self.arena.take_fresh(site, injector, space.regions())
            space.mappings_may_change()
        pad = site.build(address)
        space.memory.write(address, pad.code)
        return pad

    def leave(self, thread: LinuxThread) -> Origin | None:
        """If a stopped thread is in a pad, put it where it would be in the program."""
        found = self._origins and self._origins.get(thread.pc)
        if not found:
            return None
        (origin, built), arch, inside = found, self._space.arch, thread.pc
        self.undo_transaction(thread)
        self._undone.discard(thread)
        for name, value in origin.registers(arch, thread.get_named, self._word_reader()).items():
            thread.set(arch.register_file.by_name[name], value)
        if origin.done or (origin.pc == built.site and not origin.testing):
            thread.passing = built.site
        if (info := thread.siginfo) and siginfo.is_fault(info):
            thread.siginfo = siginfo.moved(info, inside, thread.pc)
        return origin

    def undo_transaction(self, thread: LinuxThread) -> None:
        """If a stopped thread is in the midst of one. It must then leave before it runs."""
        found = self._origins.get(thread.pc)
        transaction = found and found[0].transaction
        if not transaction or thread in self._undone:
            return
        self._undone.add(thread)
        if not (transaction.unless and thread.get_named(transaction.unless)):
            memory = self._space.memory
            for cell in transaction.cells:
                memory.write(cell, memory.read(cell + _WORD, _WORD))
            memory.write(transaction.lock, bytes(_WORD))

    def _word_reader(self) -> Callable[[int], int]:
        arch, read = self._space.arch, self._space.memory.read
        return lambda address: int.from_bytes(read(address, arch.word_size), arch.byte_order)

    def has_caught(self, address: int) -> bool:
        """Whether a thread that trapped at an address had landed inside one of our jumps."""
        space, built = self._space, self._inner.get(address)
        if built is None or not space.traps.was_planted(built.site):
            return False
        if space.read(built.site, len(built.replaces)) != built.replaces:
            return False
        now = time.monotonic()
        if now - built.counting_since > 1:
            built.landings, built.counting_since = 0, now
        built.landings += 1
        if built.landings > _BUSY_LANDINGS:
            built.refusal = "a busy branch lands inside the bytes that a jump would cover"
            space.layout_is_stale = True
        return True

    def copy_of(self, address: int) -> int | None:
        """Where to go on from an instruction that begins inside a jump."""
        patch = holding(self._space.cover.layout.patches, address)
        return patch.pad.copies.get(address) if patch and patch.pad else None

    def inherit(self, parent: Pads) -> None:
        self.arena.mapped = parent.arena.mapped[:]

    def unmap(self, thread: LinuxThread) -> None:
        """Every jump must have been lifted, and no thread may be running in user code."""
        with suppress(CallFailed), injecting(thread) as injector:
            self.arena.unmap(injector)
        self.abandon()

    def abandon(self) -> None:
        """Use none of the pads again, for their pages may now be the program's."""
        self.arena = Arena()
        for table in (self._built, self._builds, self._origins, self._inner):
            table.clear()
