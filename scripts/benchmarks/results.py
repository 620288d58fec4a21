"""What the chart needs to know of each row, and the file that gathers it over several runs."""

import json
from pathlib import Path
from typing import NamedTuple

from common.checkout import CannotRun

from .row import Cell


class Result(NamedTuple):
    figure: float
    reference: float
    speed: float  # as a multiple of the reference's, so that more is better for a cost too
    against: str
    headline: str
    cell: Cell | None
    beside: float | None  # gdbserver's speed, if it was asked and could do the work
    note: str  # who was measured, and how often


def load(path: Path) -> dict[str, Result]:
    try:
        saved = {name: Result(**fields) for name, fields in json.loads(path.read_text()).items()}
        return {name: r._replace(cell=r.cell and Cell(*r.cell)) for name, r in saved.items()}
    except (ValueError, TypeError, AttributeError):
        raise CannotRun(f"{path} does not hold saved results") from None


def save(path: Path, results: dict[str, Result]) -> None:
    fields = {name: result._asdict() for name, result in results.items()}
    path.write_text(json.dumps(fields, indent=1) + "\n")
