"""`monitor points`."""

from stub.monitor.command import Command, Context, Report
from stub.monitor.table import records, render

_HEADINGS = ("Kind", "Address", "Bytes", "Mechanism", "Hits", "Condition", "Why")


def _points(context: Context, _: str) -> Report:
    reports = context.process.point_reports()
    rows = [
        (point.kind.command, f"{point.address:#x}", point.length, *rest) for point, *rest in reports
    ]
    nothing = "No breakpoint or watchpoint has been inserted yet.\n"
    return Report(
        render(_HEADINGS, rows) if rows else nothing, {"points": records(_HEADINGS, rows)}
    )


COMMANDS = (
    Command("points", "", "List each point with its mechanism, its hits and the reason", _points),
)
