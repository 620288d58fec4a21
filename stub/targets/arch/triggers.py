"""Hardware breakpoints and watchpoints, as a CPU offers them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from stub.targets.arch.registers import Register


class TriggerKind(IntEnum):
    """Numbered as perf's `bp_type`."""

    WRITE = 2
    ACCESS = 3
    EXECUTE = 4


class Trigger(NamedTuple):
    kind: TriggerKind
    address: int
    length: int


class UserArea(Protocol):
    """ptrace's view of one stopped thread's debug state."""

    def peek_user(self, offset: int) -> int: ...
    def poke_user(self, offset: int, value: int) -> None: ...


@dataclass(frozen=True)
class TriggerModel:
    slots: int
    # The lengths that a data trigger can have, longest first. Each needs its own alignment.
    lengths: tuple[int, ...]
    # Replace one list of armed triggers, by slot, with another.
    program: Callable[[UserArea, Sequence[Trigger], Sequence[Trigger]], None]
    # The slots that have fired since the last call.
    fired: Callable[[UserArea], list[int]]
    # The register and bit that let a thread run past an execute trigger at its PC, once.
    resume_flag: tuple[Register, int]

    def cover(self, kind: TriggerKind, address: int, length: int) -> list[Trigger] | None:
        """Triggers for exactly these bytes, or None if the CPU has too few."""
        pieces: list[Trigger] = []
        end = address + length
        while address < end:
            if len(pieces) == self.slots:
                return None
            size = next(n for n in self.lengths if address % n == 0 and address + n <= end)
            pieces.append(Trigger(kind, address, size))
            address += size
        return pieces
