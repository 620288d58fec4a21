"""What a filter can ask about a system call, and the table in the process that it asks against.

Tests name a call's arguments by their places, and the table's lists of ranges by their numbers.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

MOST_RANGES, _MOST_LISTS = 16, 11
ENTRY = struct.Struct("<QQ")
# A list is sorted, and ends with an entry of zeros.
LIST_SIZE = ENTRY.size * (MOST_RANGES + 1)
# There is a byte for each descriptor, modulo their count.
MARKS_AT, MARKS = _MOST_LISTS * LIST_SIZE, 1024
SIGNAL_MARKS_AT = MARKS_AT + MARKS
TABLE_SIZE = SIGNAL_MARKS_AT + MARKS
MESSAGE_SIZE = 64


@dataclass(frozen=True)
class IsOn:
    """The list is not empty."""

    among: int


@dataclass(frozen=True)
class Touches:
    """The argument points at `size` bytes, multiplied by argument `times`, plus `more`."""

    among: int
    argument: int
    size: int = 1
    times: int | None = None
    more: int = 0


@dataclass(frozen=True)
class PiecesTouch:
    """The argument points at an array of `struct iovec`, whose length is the next or `count`."""

    among: int
    argument: int
    count: int | None = None


@dataclass(frozen=True)
class MessagesTouch:
    """The argument points at a `struct msghdr`, or at as many `struct mmsghdr` as `times` says."""

    among: int
    argument: int
    times: int | None = None


@dataclass(frozen=True)
class HasBits:
    argument: int
    bits: int


@dataclass(frozen=True)
class PointsAtSomeBits:
    """The word there has some of these bits, but not all."""

    argument: int
    bits: int


@dataclass(frozen=True)
class IsAmong:
    """This is about the argument's lower 32 bits."""

    argument: int
    values: tuple[int, ...]
    wanted: bool = True


@dataclass(frozen=True)
class IsMarked:
    """The argument is a descriptor or, with `SIGNAL_MARKS_AT`, a signal."""

    argument: int
    marks_at: int = MARKS_AT


@dataclass(frozen=True)
class NamesPath:
    """The string begins with these four bytes, or ends with one of these of three."""

    argument: int
    head: bytes | None
    tails: tuple[bytes, ...]


Test = (
    IsOn | Touches | PiecesTouch | MessagesTouch | HasBits | PointsAtSomeBits | IsAmong | IsMarked
    | NamesPath
)  # fmt: skip
# A call is stopped if it passes every test of some clause.
Clause = tuple[Test, ...]
Rule = tuple[Clause, ...]
ALWAYS: Rule = ((),)
NEVER: Rule = ()


def can_fire(rule: Rule, lists_in_use: frozenset[int]) -> bool:
    def can_pass(test: Test) -> bool:
        return not isinstance(test, IsOn) or test.among in lists_in_use

    return any(all(map(can_pass, clause)) for clause in rule)


def condensed(spans: Sequence[range]) -> tuple[range, ...]:
    """Return sorted ranges that fit in a list and cover the spans. The widest gaps are kept."""
    merged: list[range] = []
    for each in sorted(filter(None, spans), key=attrgetter("start")):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    gaps = sorted(((a.stop, b.start) for a, b in pairwise(merged)), key=lambda g: g[0] - g[1])
    edges = sorted(edge for gap in gaps[: MOST_RANGES - 1] for edge in gap)
    edges = [merged[0].start, *edges, merged[-1].stop] if merged else []
    return tuple(map(range, edges[::2], edges[1::2]))


def pack_list(ranges: Sequence[range]) -> bytes:
    entries = (ENTRY.pack(each.start, min(each.stop, (1 << 64) - 1)) for each in ranges)
    return b"".join(entries).ljust(LIST_SIZE, b"\0")
