"""Arithmetic on half-open ranges of addresses."""

from bisect import bisect_right
from collections.abc import Iterable

Span = tuple[int, int]


def subtract(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    """What is left of the spans. The holes must not overlap one another."""
    ordered = sorted(holes)
    left = []
    for start, end in spans:
        index = bisect_right(ordered, start, key=lambda hole: hole[1])
        while index < len(ordered) and ordered[index][0] < end:
            left.append((start, ordered[index][0]))
            start = max(start, ordered[index][1])
            index += 1
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]
