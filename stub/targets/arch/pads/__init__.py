"""Jump pads: code of ours in the process, which a jump at a breakpoint's address leads to.

A pad tests conditions, runs copies of the instructions that the jump covers, and jumps back.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from stub.targets.arch.instructions import RegisterReader
from stub.targets.arch.registers import Register


class NoPad(Exception):
    """A pad cannot be proved safe at this address. The text says why, for `monitor points`."""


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

    # The address of the lock, which is cleared after everything else has been restored.
    lock: int
    # The addresses of the words to restore. Each has its backup in the word that follows it.
    cells: tuple[int, ...] = ()
    # If a register is named here, the thread holds the lock only when that register is zero.
    unless: str | None = None


class Origin(NamedTuple):
    """How to roll back a thread that has stopped in a pad to the same state in the program."""

    pc: int
    # How far the stack pointer is below the program's.
    pushed: int = 0
    # Registers whose values are at these offsets above the stack pointer.
    saved: tuple[tuple[str, int], ...] = ()
    # The thread has not yet passed the breakpoint, and any memory access here is the pad's own.
    testing: bool = False
    flags: SavedFlags | None = None
    # Register values to set, which finish an instruction whose copy takes several steps.
    assigned: tuple[tuple[str, int], ...] = ()
    # Half way through an indirect call, `pc` is an offset from the register named here.
    pc_base: str | None = None
    transaction: Transaction | None = None
    # Although `testing` is still true, the pad has done its work, which must not be repeated.
    done: bool = False

    def registers(
        self, pc: Register, sp: Register, read: RegisterReader, load: Callable[[int], int]
    ) -> dict[str, int]:
        """The registers to write, by name. `load` gives the 64-bit word at an address."""
        top = read(sp.name)
        values = {name: load(top + offset) for name, offset in self.saved}
        values[sp.name] = top + self.pushed
        values.update(self.assigned)
        if flags := self.flags:
            values[flags.register] = flags.merge(read(flags.register), load(top + flags.offset))
        base = read(self.pc_base) if self.pc_base else 0
        values[pc.name] = (base + self.pc) % (1 << 8 * pc.size)
        return values


class Pad(NamedTuple):
    address: int
    code: bytes
    # What goes over the program's bytes at the site. It is empty for a detour.
    patch: bytes
    # Maps the address of each covered instruction to the address of its copy.
    copies: Mapping[int, int]
    # Covers every address in the pad at which a thread can stop, even after a trap. An entry holds
    # up to the next one.
    origins: Mapping[int, Origin]
    # The address of the trap that a true condition leads to. A detour has none.
    stop: int | None = None

    def origin_at(self, address: int) -> Origin:
        if address in self.origins:
            return self.origins[address]
        return self.origins[max(each for each in self.origins if self.address <= each < address)]


class Site(Protocol):
    """An address in the program that can have a pad. Examining any other raises NoPad."""

    # The whole instructions that the patch covers.
    covered: range
    # An upper bound on the pad's size, wherever it goes.
    size: int
    # One of them is a call. Its copy only jumps, with the return address put where a call would.
    fakes_call: bool

    def addresses(self, free: range) -> Iterator[int]:
        """The addresses in `free` where the whole pad could go. It is quick even if none will do.

        The address decides the jump's bytes, and each later instruction under the jump must begin
        with bytes that stop a thread. Addresses that give traps there come first, lowest first.
        Those that give illegal instructions follow.
        """

    def build(self, address: int) -> Pad: ...
