"""Print the results, a row at a time."""

from .row import Row, Within

LAYOUT = "{:<30} {:>13} {:>13} {:<9} {:<14} {:>10}  {:<9} {:<6} {:>9}"


def number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    if value < 0.1:
        return f"{value:.2g}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def print_heading() -> None:
    heading = ("row", "candidate", "reference", "unit", "against", "ratio", "goal", "", "gdbserver")
    print(LAYOUT.format(*heading).rstrip(), flush=True)


def print_row(
    row: Row, figure: float, reference: float, verdict: str, beside: float | None, excuse: str
) -> None:
    figures = (number(figure), number(reference), row.unit, row.against)
    is_difference = isinstance(row.goal, Within)
    ratio = f"{figure - reference:+,.0f}" if is_difference else f"{number(figure / reference)}x"
    theirs = "unable" * row.beside if beside is None else f"{number(beside)}x"
    line = LAYOUT.format(row.name, *figures, ratio, str(row.goal or ""), verdict, theirs)
    print(line.rstrip() + (f"\n    {excuse}" if excuse else ""), flush=True)


def print_failure(row: Row, reason: str) -> None:
    print(f"{row.name:<30} FAILED {reason}", flush=True)
