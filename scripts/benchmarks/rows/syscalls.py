"""Catching system calls, and what points that are not hit add to each one."""

from ..measures import Microseconds, Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

CAUGHT = Scenario(
    "syscalls",
    ("{n}",),
    # By number, because a gdb built without XML knows no names.
    prepare=("tbreak done", 'eval "catch syscall %d", read_number', "python ignore_hits()"),
    timed=("continue",),
    checks={"hits()": "2 * {n}"},  # entry and return
)


def cost_with(*points: str) -> Microseconds:
    """Time the calls with points set, of which the last is the first to be hit afterwards."""
    checks = {"hits()": "1", "value('calls')": "{n}"}
    scenario = Scenario("syscalls", ("{n}",), prepare=points, timed=("continue",), checks=checks)
    return Microseconds(Rate(scenario))


EIGHT_BREAKPOINTS = [f"break rare{index}" for index in reversed(range(8))]

ROWS = [
    Row("catch-syscall", "calls/s", Rate(CAUGHT), AtLeast(1)),
    # No goals: this is the price of following calls, to see writes that gdbserver misses.
    Row("syscall-with-watch", "us/call", cost_with("watch watched")),
    Row("syscall-with-8-breaks", "us/call", cost_with(*EIGHT_BREAKPOINTS)),
]
