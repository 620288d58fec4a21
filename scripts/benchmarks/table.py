"""Print the results, a row at a time."""

from .row import Row

LAYOUT = "{:<30} {:>13} {:>13} {:<9} {:<14} {:>10}  {:<9} {}"


def number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def print_heading() -> None:
    heading = ("row", "candidate", "reference", "unit", "against", "ratio", "goal", "")
    print(LAYOUT.format(*heading).rstrip(), flush=True)


def print_row(row: Row, figure: float, reference: float, verdict: str) -> None:
    figures = (number(figure), number(reference), row.unit, row.against)
    ratio = f"{number(figure / reference)}x"
    line = LAYOUT.format(row.name, *figures, ratio, str(row.goal or ""), verdict)
    print(line.rstrip(), flush=True)


def print_failure(row: Row, reason: str) -> None:
    print(f"{row.name:<30} FAILED {reason}", flush=True)
