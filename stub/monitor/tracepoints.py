"""`monitor tracepoints`."""

from stub.monitor.command import Command, Context, Report
from stub.monitor.table import records, render

_HEADINGS = ("Number", "Address", "Mechanism", "Hits", "Stops", "Why")


def _tracepoints(context: Context, _: str) -> Report:
    tracing = context.target.tracing
    reports = tracing.reports() if tracing else ()
    rows = [(number, f"{address:#x}", *rest) for number, address, *rest in reports]
    text = render(_HEADINGS, rows) if rows else "No trace has been started.\n"
    return Report(text, {"tracepoints": records(_HEADINGS, rows)})


COMMANDS = (
    Command("tracepoints", "", "List each tracepoint with its mechanism and hits", _tracepoints),
)
