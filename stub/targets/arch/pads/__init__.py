"""Jump pads: code of ours in the process, which a jump at a breakpoint's address leads to.

A pad tests conditions, runs copies of the instructions that the jump covers, and jumps back.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from stub.targets.arch.instructions import RegisterReader
from stub.targets.arch.registers import Register


class NoPad(Exception):
    """A pad cannot be shown safe here. The text says why, for `monitor points`."""


class SavedFlags(NamedTuple):
    """Some bits of a flags register, kept in the word at `offset` above the stack pointer."""

    register: str
    offset: int
    # For each flag, its bit in the word and its bit in the register.
    bits: tuple[tuple[int, int], ...]

    def merge(self, value: int, word: int) -> int:
        for source, place in self.bits:
            value = value & ~(1 << place) | (word >> source & 1) << place
        return value


class Transaction(NamedTuple):
    """A pad's unfinished changes to memory of ours, which a rollback must undo."""

    # A word to clear, last of all.
    lock: int
    # Words to restore, each from the one that follows it.
    cells: tuple[int, ...] = ()
    # The lock has not been taken unless this register is zero.
    unless: str | None = None


class _Pointers(Protocol):
    """The part of an `Architecture` that a rollback needs."""

    @property
    def pc(self) -> Register: ...
    @property
    def sp(self) -> Register: ...


class Origin(NamedTuple):
    """How to turn a thread that stands in a pad back into one that stands in the program."""

    pc: int
    # How far the stack pointer is below the program's.
    pushed: int = 0
    # Registers whose values are at these offsets above the stack pointer.
    saved: tuple[tuple[str, int], ...] = ()
    # Still in the test: the breakpoint has not had its turn, and no access here is the program's.
    testing: bool = False
    flags: SavedFlags | None = None
    # Results of an instruction that is half done, and counts as done.
    assigned: tuple[tuple[str, int], ...] = ()
    # Half way through an indirect call: `pc` is an offset from this register.
    pc_base: str | None = None
    transaction: Transaction | None = None
    # Still `testing`, but the point has had its turn.
    done: bool = False

    def registers(
        self, arch: _Pointers, read: RegisterReader, load: Callable[[int], int]
    ) -> dict[str, int]:
        """The registers to write, by name. `load` gives the 64-bit word at an address."""
        sp = read(arch.sp.name)
        values = {name: load(sp + offset) for name, offset in self.saved}
        values[arch.sp.name] = sp + self.pushed
        values.update(self.assigned)
        if flags := self.flags:
            values[flags.register] = flags.merge(read(flags.register), load(sp + flags.offset))
        base = read(self.pc_base) if self.pc_base else 0
        values[arch.pc.name] = (base + self.pc) % (1 << 8 * arch.pc.size)
        return values


class Pad(NamedTuple):
    address: int
    code: bytes
    # What goes over the program's bytes at the site. It is empty for a detour.
    patch: bytes
    # From the address of each covered instruction to that of its copy.
    copies: Mapping[int, int]
    # For every address in the pad at which a thread can stand, even just after a trap.
    origins: Mapping[int, Origin]
    # The address of the trap that a true condition leads to. A detour has none.
    stop: int | None = None


class Site(Protocol):
    """A place for a pad, examined. Making one raises NoPad."""

    # The whole instructions that the patch covers.
    covered: range
    # An upper bound on the pad's size, wherever it goes.
    size: int

    def addresses(self, free: range) -> Iterator[int]:
        """Where within `free` the whole pad could go. Quick even if there is none.

        Lowest first, except that addresses which put an illegal instruction on a covered one
        come after all those which put a trap there.
        """

    def build(self, address: int) -> Pad: ...
