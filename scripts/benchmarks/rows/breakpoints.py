"""Breakpoints that gdb hears of."""

from ..measures import Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

REPORTED = Scenario(
    "loop",
    ("{n}", "0"),
    prepare=("tbreak done", "break hot", "python ignore_hits()"),
    timed=("continue",),
    checks={"hits()": "{n}"},
)

ROWS = [Row("breakpoint-hits", "hits/s", Rate(REPORTED), AtLeast(1.1))]
