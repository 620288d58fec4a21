"""Ways to turn runs into one figure. Each is called with the rig and a server."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

from .processes import Failed, wall_time
from .rig import Rig
from .scenario import Outcome, Scenario, run

Measure = Callable[[Rig, str], float]

MB = 1_000_000
QUICK_DIVISOR = 10  # --quick does this much less work
LARGEST_AMOUNT = 10**12
LAUNCHES = 5
LONG = 2  # seconds, for a rate that includes setting up


@dataclass(frozen=True)
class Rate:
    """Units of work a second, with an amount that keeps this server busy for `seconds`."""

    scenario: Scenario
    seconds: float = 0.5
    units: float = 1  # done for each of the scenario's {n}
    undebugged: bool = False
    least: int = 1  # the smallest amount that incurs every fixed cost

    def __call__(self, rig: Rig, server: str) -> float:
        key = (self, server)
        if key in rig.amounts:
            seconds = self.time(rig, server, rig.amounts[key])
        else:
            rig.amounts[key], seconds = self.calibrate(rig, server)
        return self.units * rig.amounts[key] / seconds

    def time(self, rig: Rig, server: str, amount: int) -> float:
        if self.undebugged:
            return wall_time(self.scenario.command(rig, amount))
        return run(self.scenario, rig, server, amount).seconds

    def calibrate(self, rig: Rig, server: str) -> tuple[int, float]:
        """Raise the amount until the work takes long enough, and longer than the fixed costs.

        Return that amount and its time, fixed costs included.
        """
        enough = self.seconds / (QUICK_DIVISOR if rig.quick else 1)
        fixed, amount = self.time(rig, server, self.least), 4 * self.least
        while amount <= LARGEST_AMOUNT:
            seconds = self.time(rig, server, amount)
            fixed = min(fixed, seconds)
            wanted = max(enough - fixed, fixed)
            if seconds - fixed >= wanted:
                return amount, seconds
            # A small difference is mostly noise. Aim a little high, or each try would fall short.
            work = max(seconds - fixed, seconds / 4)
            amount = math.ceil(amount * 1.2 * wanted / work)
        raise Failed("the time does not grow with the amount of work")


@dataclass(frozen=True)
class Microseconds:
    """The time that one unit of a rate takes."""

    rate: Rate

    def __call__(self, rig: Rig, server: str) -> float:
        return 1e6 / self.rate(rig, server)


@dataclass(frozen=True)
class FixedRate:
    """Units of work a second, with the same amount for every server."""

    scenario: Scenario
    amount: int
    with_start_up: bool = False

    def __call__(self, rig: Rig, server: str) -> float:
        amount = self.amount // (QUICK_DIVISOR if rig.quick else 1)
        outcome = run(self.scenario, rig, server, amount)
        return amount / (outcome.seconds + (outcome.start_up if self.with_start_up else 0))


@dataclass(frozen=True)
class Throughput:
    """Megabytes of the scenario's data a second."""

    scenario: Scenario

    def __call__(self, rig: Rig, server: str) -> float:
        size = self.scenario.data.size // (QUICK_DIVISOR if rig.quick else 1)
        scenario = replace(self.scenario, data=self.scenario.data._replace(size=size))
        return size / MB / run(scenario, rig, server, 1).seconds


@dataclass(frozen=True)
class Reading:
    """Something other than speed, read off a run; the median of several if it is noisy."""

    scenario: Scenario
    read: Callable[[Outcome], float]
    runs: int = 1

    def __call__(self, rig: Rig, server: str) -> float:
        outcomes = (run(self.scenario, rig, server, 1) for _ in range(self.runs))
        return statistics.median(map(self.read, outcomes))
