"""`monitor points`."""

from stub.monitor.command import Command, Context
from stub.monitor.table import render


def _points(context: Context, _: str) -> str:
    reports = context.process.point_reports()
    if not reports:
        return "No breakpoint or watchpoint has been inserted yet.\n"
    rows = [
        (point.kind.command, f"{point.address:#x}", point.length, *rest) for point, *rest in reports
    ]
    return render(("Kind", "Address", "Bytes", "Mechanism", "Hits", "Condition", "Why"), rows)


COMMANDS = (
    Command("points", "", "List each point with its mechanism, its hits and the reason", _points),
)
