"""Measure one row for some rounds, and print it."""

import statistics
from dataclasses import dataclass

from . import table
from .processes import Failed
from .results import Result
from .rig import Rig
from .row import Row


def median_round(rounds: list[tuple[float, ...]]) -> list[float]:
    """Return the figures of the round in the middle by ratio, or of the lower of two."""
    by_ratio = sorted(rounds, key=lambda figures: figures[0] / figures[1])
    return list(by_ratio[(len(rounds) - 1) // 2])


@dataclass(frozen=True)
class Contest:
    rig: Rig
    candidate: str
    reference: str
    rounds: int
    note: str

    def medians(self, row: Row, candidate: str) -> list[float]:
        """Measure the two in turn, so that a drift in the machine's speed hits both alike."""
        sides = {
            "candidate": (row.measure, candidate),
            "reference": (row.reference or row.measure, self.reference),
        }
        figures: dict[str, list[float]] = {side: [] for side in sides}
        with self.rig.keeping():
            for _ in range(self.rounds):
                for side, (measure, server) in sides.items():
                    try:
                        figures[side].append(measure(self.rig, server))
                    except Failed as error:
                        raise Failed(f"with the {side}: {error}") from error
        if row.paired:
            return median_round(list(zip(*figures.values(), strict=True)))
        return [statistics.median(values) for values in figures.values()]

    def beside(self, row: Row) -> tuple[float | None, str]:
        """Return gdbserver's speed at the candidate's work, or else why it could not do it."""
        try:
            return row.speed(*self.medians(row, self.reference)), ""
        except Failed as error:
            return None, str(error.__cause__ or error)

    def run(self, row: Row) -> tuple[str, Result | None]:
        """Return the verdict, and the result unless the row failed."""
        try:
            figures = self.medians(row, self.candidate)
        except Failed as error:
            table.print_failure(row, str(error))
            return "failed", None
        verdict = ("met" if row.goal.met(*figures) else "missed") if row.goal else ""
        beside, excuse = self.beside(row) if row.beside else (None, "")
        table.print_row(row, *figures, verdict, beside, excuse)
        speed = row.speed(*figures)
        return verdict, Result(
            *figures, speed, row.against, row.headline, row.cell, beside, self.note
        )
