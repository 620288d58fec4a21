"""Keeps the out-of-memory killer away from the worker, whose death would leave traps behind."""

from bisect import bisect_left
from pathlib import Path

_ADJUSTMENT = Path("/proc/self/oom_score_adj")
_EXEMPT = -1000


def lower_score() -> int | None:
    """Go as low as is permitted. Return the former adjustment, or None if it has not changed."""
    try:
        former = int(_ADJUSTMENT.read_text())
    except OSError:
        return None
    # Without CAP_SYS_RESOURCE there is a floor, which the kernel shows only by refusing to go below
    # it. Each value that this search succeeds with is lower than the last, so it ends on the floor.
    lower = range(_EXEMPT, former)
    return former if bisect_left(lower, True, key=set_score) < len(lower) else None


def set_score(adjustment: int) -> bool:
    """Return whether the kernel has allowed it. It always allows a rise."""
    try:
        _ADJUSTMENT.write_text(str(adjustment))
    except OSError:
        return False
    return True
