"""`monitor points`."""

from stub.monitor.command import Command, Context
from stub.monitor.table import render


def _points(context: Context, _: str) -> str:
    reports = context.process.point_reports()
    if not reports:
        return "No breakpoint or watchpoint has been inserted yet.\n"
    rows = [
        (kind.command, f"{address:#x}", length, report.mechanism, report.hits, report.reason)
        for report in reports
        for kind, address, length in [report.point]
    ]
    return render(("Kind", "Address", "Bytes", "Mechanism", "Hits", "Why"), rows)


COMMANDS = (
    Command("points", "", "List each point with its mechanism, its hits and the reason", _points),
)
