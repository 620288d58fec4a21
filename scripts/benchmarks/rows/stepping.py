"""Stepping by instruction and by line."""

from ..measures import Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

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

ROWS = [
    Row("stepi", "steps/s", Rate(STEPI), AtLeast(1.1)),
    Row("next", "lines/s", Rate(NEXT, units=LINES_PER_PASS)),
]
