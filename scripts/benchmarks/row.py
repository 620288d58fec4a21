"""One line of the table: what is measured, against what, and the goal."""

from dataclasses import dataclass

from .measures import Measure


@dataclass(frozen=True)
class AtLeast:
    """For speeds: the candidate's figure is at least this many times the reference's."""

    ratio: float

    def met(self, figure: float, reference: float) -> bool:
        return figure >= self.ratio * reference

    def __str__(self) -> str:
        return f">= {self.ratio:,g}x"


@dataclass(frozen=True)
class AtMost:
    """For costs: the candidate's figure is at most this many times the reference's."""

    ratio: float

    def met(self, figure: float, reference: float) -> bool:
        return figure <= self.ratio * reference

    def __str__(self) -> str:
        return f"<= {self.ratio:.2g}x"


@dataclass(frozen=True)
class Under:
    """The candidate's figure is below a limit, whatever the reference's."""

    limit: float

    def met(self, figure: float, reference: float) -> bool:
        return figure < self.limit

    def __str__(self) -> str:
        return f"< {self.limit:g}"


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    measure: Measure
    goal: AtLeast | AtMost | Under | None = None
    reference: Measure | None = None  # if the reference is not measured like the candidate
    against: str = "gdbserver"
    headline: str = ""  # its label in the chart, if it belongs there
