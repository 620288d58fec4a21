"""Breakpoint conditions that are false until the end. Setting the breakpoint is timed too."""

from dataclasses import replace

from ..measures import LONG, Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

CONDITIONS = {"local": "i == -1", "member": "request->id == -1", "global": "phase == -1"}
THREADS = {"1": ("1", "0"), "8-busy": ("8", "0"), "100-idle": ("1", "100")}


def false_condition(kind: str, level: str, threads: str) -> Scenario:
    return Scenario(
        "conditions",
        ("{n}", *THREADS[threads]),
        level=level,
        prepare=("set breakpoint condition-evaluation target",),
        timed=(f"break hot if {CONDITIONS[kind]}", "continue"),
        checks={"hits()": "1", "value('passes_made')": "{n}"},
    )


def padded_row(name: str, scenario: Scenario, goal: float, headline: str = "") -> Row:
    """A condition is compiled only once it has proved hot, so small amounts would mislead."""
    rate, reference = Rate(scenario, LONG, least=1000), Rate(scenario, LONG)
    return Row(name, "hits/s", rate, AtLeast(goal), reference, headline=headline)


def with_pads(kind: str, level: str, threads: str, headline: str = "") -> Row:
    name = f"condition-{kind}-{level.lower()}-{threads}"
    return padded_row(name, false_condition(kind, level, threads), 1000, headline)


def without_pads(kind: str, level: str, threads: str, headline: str = "") -> Row:
    scenario = false_condition(kind, level, threads)
    rate = Rate(replace(scenario, server_options=("--disable", "pads")), LONG)
    name = f"no-pads-{kind}-{level.lower()}-{threads}"
    return Row(name, "hits/s", rate, AtLeast(2), Rate(scenario, LONG), headline=headline)


# With pads, each kind of variable and each set of threads meets both levels.
ROWS = [
    with_pads("local", "O0", "1", "False condition"),
    with_pads("member", "O2", "1"),
    with_pads("global", "O0", "8-busy"),
    with_pads("local", "O2", "8-busy", "False condition, 8 busy threads"),
    with_pads("member", "O0", "100-idle", "False condition, 100 idle threads"),
    with_pads("global", "O2", "100-idle"),
    without_pads("local", "O0", "1", "False condition, pads disabled"),
    without_pads("member", "O2", "8-busy"),
    without_pads("global", "O2", "100-idle"),
]
