"""The rows for an emulated board, where each run needs longer to outweigh its fixed costs."""

from dataclasses import replace

from ..measures import LONG, Measure, Rate
from ..row import AtLeast, Row
from .conditions import false_condition, padded_row
from .stepping import LINES_PER_PASS, NEXT, STEPI
from .syscalls import POINTS, CallTime, call_loop
from .watchpoints import against_software


def calls_a_second(kind: str, undebugged: bool) -> Measure:
    nanoseconds = CallTime(call_loop("getppid", kind), 1000 * LONG, undebugged)
    return lambda rig, server: 1e9 / nanoseconds(rig, server)


def getppid_row(kind: str) -> Row:
    measure, reference = calls_a_second(kind, False), calls_a_second(kind, True)
    return Row(f"getppid-{kind}", "calls/s", measure, AtLeast(0.8), reference, "undebugged")


def rows_for(board: str) -> list[Row]:
    rows = [
        against_software("watch-global", "elsewhere", ("watch area.big[0]",), goal=1000),
        Row("stepi", "steps/s", Rate(STEPI, LONG), AtLeast(1.0)),
        Row("next", "lines/s", Rate(NEXT, LONG, units=LINES_PER_PASS), AtLeast(1.0)),
    ]
    if board != "riscv64":  # the watch's goal is for a kernel with no triggers
        rows = [replace(row, goal=AtLeast(1.0)) for row in rows]
    condition = false_condition("local", "O0", "1")
    rows.append(padded_row("condition-1-thread", condition, goal=100))
    return [*rows, *map(getppid_row, POINTS)]
