"""Breakpoints that gdb hears of, and conditions that the server evaluates."""

from dataclasses import replace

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
FALSE_UNTIL_THE_END = Scenario(
    "loop",
    ("{n}", "0"),
    prepare=("set breakpoint condition-evaluation target", "break hot if i == {n} - 1"),
    timed=("continue",),
    checks={"hits()": "1", "value('i')": "{n} - 1"},
)
AMONG_IDLE_THREADS = replace(FALSE_UNTIL_THE_END, arguments=("{n}", "100"))

ROWS = [
    Row("breakpoint-hits", "hits/s", Rate(REPORTED), AtLeast(1.1)),
    Row("condition-1-thread", "hits/s", Rate(FALSE_UNTIL_THE_END)),
    Row("condition-100-threads", "hits/s", Rate(AMONG_IDLE_THREADS)),
]
