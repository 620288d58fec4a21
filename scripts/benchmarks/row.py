"""One line of the table: what is measured, against what, and the goal."""

from dataclasses import dataclass
from typing import NamedTuple

from .measures import Measure

COSTS = {"s", "ms", "us/store", "ns/call", "MB", "packets"}  # the units of which less is better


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
class Within:
    """For costs: the candidate's figure is at most this much above the reference's."""

    extra: float

    def met(self, figure: float, reference: float) -> bool:
        return figure - reference <= self.extra

    def __str__(self) -> str:
        return f"<= +{self.extra:g}"


class Cell(NamedTuple):
    """A place in the chart's grid of real services."""

    service: str
    points: str
    user: bool


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    measure: Measure
    goal: AtLeast | AtMost | Under | Within | None = None
    reference: Measure | None = None  # if the reference is not measured like the candidate
    against: str = "gdbserver"
    headline: str = ""  # its label in the chart, if it belongs there
    beside: bool = False  # whether gdbserver is then measured in the candidate's place
    paired: bool = False  # show the round with the median ratio, and not each side's median
    cell: Cell | None = None

    def speed(self, figure: float, reference: float) -> float:
        """Return how many times better than the reference a figure is."""
        return reference / figure if self.unit in COSTS else figure / reference
