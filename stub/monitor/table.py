"""Aligned text for the commands that list things."""

from collections.abc import Iterable, Sequence


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def render(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(map(_cell, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)


def records(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[dict[str, object]]:
    """The same table for scripts."""
    return [dict(zip(map(str.lower, headings), row, strict=True)) for row in rows]
