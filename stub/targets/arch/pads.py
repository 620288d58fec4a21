"""Jump pads: code of ours in the process, which a jump at a breakpoint's address leads to.

A pad tests conditions, runs copies of the instructions that the jump covers, and jumps back.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol


class NoPad(Exception):
    """A pad cannot be shown safe here. The text says why, for `monitor points`."""


class Origin(NamedTuple):
    """How to turn a thread that stands in a pad back into one that stands in the program.

    Load each of `saved` from its offset above the stack pointer, add `pushed` to the stack
    pointer, and set the PC.
    """

    pc: int
    pushed: int = 0
    saved: tuple[tuple[str, int], ...] = ()
    # Still in the test: the breakpoint has not had its turn, and no access here is the program's.
    testing: bool = False


class Pad(NamedTuple):
    address: int
    code: bytes
    # What goes over the program's bytes at the site. It is empty for a detour.
    patch: bytes
    # From the address of each covered instruction to that of its copy.
    copies: Mapping[int, int]
    # For every address in the pad at which a thread can stand, even just after a trap.
    origins: Mapping[int, Origin]


class Site(Protocol):
    """A place for a pad, examined. Making one raises NoPad."""

    # The whole instructions that the patch covers.
    covered: range
    # An upper bound on the pad's size, wherever it goes.
    size: int

    def addresses(self, free: range) -> Iterator[int]:
        """Where within `free` the whole pad could go, lowest first. Quick even if there is none."""

    def build(self, address: int) -> Pad: ...
