"""Hardware breakpoints and watchpoints, as a CPU offers them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from stub.targets.arch.instructions import Access
from stub.targets.arch.registers import RegisterValues


class TriggerKind(IntEnum):
    """The values are those of perf's `bp_type`."""

    WRITE = 2
    ACCESS = 3
    EXECUTE = 4


class Trigger(NamedTuple):
    kind: TriggerKind
    address: int
    length: int


class Pool(NamedTuple):
    """A set of debug registers, each of which can hold a trigger of any of these kinds."""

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
    # The signal's `si_code` and `si_addr`.
    code: int
    address: int
    # What the instruction at the PC is about to touch, or None if that is unknown.
    accesses: Callable[[], Sequence[Access] | None]


class PtraceAccess(NamedTuple):
    # Takes the list of triggers that are armed now, and the list that is to replace it.
    program: Callable[[UserArea, Sequence[Trigger], Sequence[Trigger]], None]
    # Returns the armed triggers that caused this stop. Call it only once for each stop.
    fired: Callable[[UserArea, Sequence[Trigger], Cause], list[Trigger]]


@dataclass(frozen=True)
class TriggerModel:
    # There are one or two pools, and each kind of trigger belongs to exactly one.
    pools: tuple[Pool, ...]
    # Given an address and a length, returns how many of those bytes one data trigger can cover.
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

    def triggers_for(self, kind: TriggerKind, address: int, length: int) -> list[Trigger] | None:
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
    """The `reach` of a CPU whose triggers must have a power-of-two length, and be aligned to it."""
    size = longest
    while address % size or size > length:
        size //= 2
    return size
