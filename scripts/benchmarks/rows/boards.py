"""The rows for an emulated board, where each run needs longer to outweigh its fixed costs."""

from dataclasses import replace

from ..measures import Rate
from ..row import AtLeast, Row
from .breakpoints import FALSE_UNTIL_THE_END
from .stepping import LINES_PER_PASS, NEXT, STEPI
from .watchpoints import SECONDS, against_software


def rows_for(board: str) -> list[Row]:
    rows = [
        against_software("watch-global", "elsewhere", ("watch area.big[0]",), goal=1000),
        Row("stepi", "steps/s", Rate(STEPI, SECONDS), AtLeast(1.0)),
        Row("next", "lines/s", Rate(NEXT, SECONDS, units=LINES_PER_PASS), AtLeast(1.0)),
    ]
    if board != "riscv64":  # those goals are for a kernel with no triggers and no single step
        rows = [replace(row, goal=None) for row in rows]
    condition = Rate(FALSE_UNTIL_THE_END, SECONDS)
    return [*rows, Row("condition-1-thread", "hits/s", condition, AtLeast(100))]
