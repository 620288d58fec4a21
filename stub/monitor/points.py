"""`monitor points` and `monitor tracepoints`."""

from stub.monitor.command import Command, Context, Report, listing


def _points(context: Context, _: str) -> Report:
    points = context.process.points
    reports = points.point_reports() if points else ()
    headings = (
        "Kind",
        "Address",
        "Bytes",
        "Mechanism",
        "Hits",
        "Stops",
        "Seconds",
        "Condition",
        "Why",
    )
    rows = [(p.kind.command, f"{p.address:#x}", p.length, *rest) for p, *rest in reports]
    return listing("points", headings, rows, "No breakpoint or watchpoint is inserted.\n")


def _tracepoints(context: Context, _: str) -> Report:
    tracing = context.target.tracing
    reports = tracing.reports() if tracing else ()
    headings = ("Number", "Address", "Mechanism", "Hits", "Stops", "Why")
    rows = [(number, f"{address:#x}", *rest) for number, address, *rest in reports]
    return listing("tracepoints", headings, rows, "No trace has been started.\n")


COMMANDS = (
    Command("points", "", "List each point with its mechanism, hits and cost", _points),
    Command("tracepoints", "", "List each tracepoint with its mechanism and hits", _tracepoints),
)
