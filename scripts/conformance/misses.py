"""The assertions that are known to be missed, and why."""

import re
from pathlib import Path
from typing import NamedTuple

from common.checkout import CannotRun

LINE = re.compile(r"(\S+):\s+(.+):\s+(\S.*)")


class KnownMiss(NamedTuple):
    file: str
    assertion: str
    reason: str


def load(path: Path) -> list[KnownMiss]:
    known = []
    for number, line in enumerate(map(str.strip, path.read_text().splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        match = LINE.fullmatch(line)
        if not match:
            raise CannotRun(f"{path}:{number}: expected 'file: assertion pattern: reason'")
        known.append(KnownMiss(*match.groups()))
    return known


def fits(pattern: str, text: str) -> bool:
    """Match with * as the only wildcard: names of assertions are full of brackets."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text.strip()))


def reason_for(known: list[KnownMiss], file: str, assertion: str) -> str | None:
    fitting = (miss for miss in known if fits(miss.file, file) and fits(miss.assertion, assertion))
    return next((miss.reason for miss in fitting), None)
