"""Stepping by instruction and by line."""

from dataclasses import replace

from ..measures import LONG, Rate, Reading
from ..row import AtLeast, Row
from ..scenario import CONNECT, Scenario

# "{n}0" passes are ten times as many as are stepped, so that the loop never ends under gdb.
LONG_LOOP = ("{n}0", "0")
ENTER_HOT = ("tbreak hot", "continue")
LINES_PER_PASS = 3

STEPI = Scenario(
    "loop",
    LONG_LOOP,
    prepare=(*ENTER_HOT, "python start = value('$pc'); length = steps_to(start)"),
    timed=("stepi {n}",),
    # Finishing the pass makes the number of steps a whole number of passes.
    checks={"({n} + steps_to(start)) / length + 1 - value('counter')": "0"},
)
NEXT = Scenario(
    "loop",
    LONG_LOOP,
    prepare=(*ENTER_HOT, "finish"),
    timed=(f"next {LINES_PER_PASS} * {{n}}",),
    checks={"value('counter')": "{n}", "function()": "'main'"},
)
ONE_LINE = Scenario(
    "one_line",
    ("{n}",),
    prepare=("tbreak loop", "continue"),
    timed=("next",),
    checks={"value('counter')": "{n}", "function()": "'loop'"},
)
# gdb has no local files, as when it first meets a board.
DISTANT_SESSION = Scenario(
    "loop",
    ("100", "0"),
    round_trip=0.020,
    opening=(),
    timed=(CONNECT, "break main", "continue", "next 20", "backtrace"),
    checks={"value('counter')": "6", "function()": "'main'"},
)


def among_threads(count: int, headline: str = "") -> list[Row]:
    stepi, next_ = (replace(each, arguments=("{n}0", str(count))) for each in (STEPI, NEXT))
    steps, lines = Rate(stepi, LONG), Rate(next_, LONG, units=LINES_PER_PASS)
    return [
        Row(f"stepi-{count}-threads", "steps/s", steps, AtLeast(2)),
        Row(f"next-{count}-threads", "lines/s", lines, AtLeast(2), headline=headline),
    ]


ROWS = [
    Row("stepi", "steps/s", Rate(STEPI), AtLeast(1.1), headline="stepi"),
    Row("next", "lines/s", Rate(NEXT, units=LINES_PER_PASS), AtLeast(1), headline="next"),
    Row(
        "next-one-line-loop",
        "passes/s",
        Rate(ONE_LINE, LONG),
        AtLeast(1000),
        headline="next over a one-line loop",
    ),
    *among_threads(500),
    *among_threads(2000, "next with 2,000 threads"),
    Row(
        "session-20ms",
        "runs/min",
        Reading(DISTANT_SESSION, lambda outcome: 60 / outcome.seconds),
        AtLeast(1.2),
        headline="Short session over a 20 ms link",
    ),
]
