"""Hardware breakpoints and watchpoints, as a CPU offers them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from stub.targets.arch.instructions import Access
from stub.targets.arch.registers import RegisterValues


class TriggerKind(IntEnum):
    """Numbered as perf's `bp_type`."""

    WRITE = 2
    ACCESS = 3
    EXECUTE = 4


class Trigger(NamedTuple):
    kind: TriggerKind
    address: int
    length: int


class Pool(NamedTuple):
    """Slots, any of which can hold a trigger of any of these kinds."""

    kinds: frozenset[TriggerKind]
    slots: int


class UserArea(Protocol):
    """ptrace's view of one stopped thread's debug state."""

    def peek_user(self, offset: int) -> int: ...
    def poke_user(self, offset: int, value: int) -> None: ...
    def write_regset(self, note: int, block: bytearray) -> None: ...


class Cause(NamedTuple):
    """What is known of a SIGTRAP, for a CPU that does not say which trigger has fired."""

    pc: int
    # From the siginfo.
    code: int
    address: int
    # What the instruction at the PC is about to touch, or None if that is unknown.
    accesses: Callable[[], Sequence[Access] | None]


class PtraceAccess(NamedTuple):
    # Replace one list of armed triggers with another.
    program: Callable[[UserArea, Sequence[Trigger], Sequence[Trigger]], None]
    # The armed triggers that have caused this stop. Ask once for each stop.
    fired: Callable[[UserArea, Sequence[Trigger], Cause], list[Trigger]]


@dataclass(frozen=True)
class TriggerModel:
    # One or two, and each kind is in exactly one.
    pools: tuple[Pool, ...]
    # How many of so many bytes at an address the longest data trigger there covers.
    reach: Callable[[int, int], int]
    # None where ptrace has no interface. Then only perf can tell how many of the slots exist.
    ptrace: PtraceAccess | None
    # Whether a perf breakpoint reports every hit of a traced thread.
    perf_works: bool
    # Whether a data trigger stops the thread before the access. gdb expects the same of the CPU,
    # and then steps the access by itself.
    stops_before_access: bool
    # None on a CPU where an execute trigger must be disarmed for a step to get past it.
    set_resume_flag: Callable[[RegisterValues, bool], None] | None = None

    @property
    def can_pass(self) -> bool:
        """Whether a thread can be told to run past an execute trigger at its PC, once."""
        return self.set_resume_flag is not None

    def set_passing(self, registers: RegisterValues, wanted: bool) -> None:
        """Tell a thread whether to do so. This does nothing unless `can_pass` is true."""
        if self.set_resume_flag:
            self.set_resume_flag(registers, wanted)

    def pool(self, kind: TriggerKind) -> Pool:
        return self.pools[0] if kind in self.pools[0].kinds else self.pools[1]

    def cover(self, kind: TriggerKind, address: int, length: int) -> list[Trigger] | None:
        """Triggers for exactly these bytes, or None if the CPU has too few."""
        pieces: list[Trigger] = []
        end, slots = address + length, self.pool(kind).slots
        while address < end:
            if len(pieces) == slots:
                return None
            size = self.reach(address, end - address)
            pieces.append(Trigger(kind, address, size))
            address += size
        return pieces


def aligned_reach(longest: int, address: int, length: int) -> int:
    """For triggers whose length is a power of two that divides their address."""
    size = longest
    while address % size or size > length:
        size //= 2
    return size
