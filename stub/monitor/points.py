"""`monitor points`."""

from stub.monitor.command import Command, Context, Report
from stub.monitor.table import records, render

_HEADINGS = ("Kind", "Address", "Bytes", "Mechanism", "Hits", "Condition", "Why")


def _points(context: Context, _: str) -> Report:
    points = context.process.points
    reports = points.point_reports() if points else ()
    rows = [
        (point.kind.command, f"{point.address:#x}", point.length, *rest) for point, *rest in reports
    ]
    nothing = "No breakpoint or watchpoint has been inserted yet.\n"
    text = render(_HEADINGS, rows) if rows else nothing
    return Report(text, {"points": records(_HEADINGS, rows)})


COMMANDS = (
    Command("points", "", "List each point with its mechanism, its hits and the reason", _points),
)
