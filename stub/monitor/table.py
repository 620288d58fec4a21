"""Aligned text for the commands that list things."""

from collections.abc import Iterable, Sequence

from stub.monitor.command import Report

Row = Sequence[object]


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def render(headings: Sequence[str], rows: Iterable[Row]) -> str:
    cells = [list(map(_cell, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)


def records(headings: Sequence[str], rows: Iterable[Row]) -> list[dict[str, object]]:
    """Give a table in the form for scripts, with one dictionary for each row."""
    return [dict(zip(map(str.lower, headings), row, strict=True)) for row in rows]


def listing(key: str, headings: Sequence[str], rows: Sequence[Row], if_empty: str) -> Report:
    return Report(render(headings, rows) if rows else if_empty, {key: records(headings, rows)})
