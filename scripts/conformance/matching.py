"""Pair the assertions of two runs, whose names can differ in addresses and counts."""

import re
from collections import Counter


def shape(name: str) -> str:
    """Drop what may vary in a name: numbers and a closing remark in brackets."""
    return re.sub(r"0x[0-9a-f]+|\d+", "N", re.sub(r" \([^()]*\)$", "", name))


def without(names: list[str], others: list[str]) -> list[str]:
    """Return the names with no partner in others, pairing by name, then by shape."""
    spare = Counter(map(shape, (Counter(others) - Counter(names)).elements()))
    left = []
    for name in (Counter(names) - Counter(others)).elements():
        spare[shape(name)] -= 1
        if spare[shape(name)] < 0:
            left.append(name)
    return left
