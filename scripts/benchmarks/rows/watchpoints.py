"""Watchpoints that the hardware can serve, and those too large or too many for it."""

from ..measures import Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

SECONDS = 2
SOFTWARE = "set can-use-hw-watchpoints 0"
# In both, the last watch covers the byte that the program writes at its end.
WATCHES = {
    "64k": ("watch area.big",),
    "64-separate": tuple(f"watch area.big[{32 * index}]" for index in reversed(range(64))),
}

HARDWARE_HITS = Scenario(
    "loop",
    ("{n}", "0"),
    prepare=("tbreak done", "watch counter", "python ignore_hits()"),
    timed=("continue",),
    checks={"hits()": "{n}"},
)


def computing(where: str, *prepare: str) -> Scenario:
    checks = {"hits()": "1", "value('far.passes')": "{n}", "function()": "'main'"}
    return Scenario("watched", ("{n}", where), prepare=prepare, timed=("continue",), checks=checks)


def against_software(name: str, where: str, watches: tuple[str, ...], goal: float) -> Row:
    measure = Rate(computing(where, *watches), SECONDS)
    reference = Rate(computing(where, SOFTWARE, *watches), SECONDS)
    return Row(name, "passes/s", measure, AtLeast(goal), reference, against="software watch")


def against_undebugged(name: str, watches: tuple[str, ...]) -> Row:
    measure = Rate(computing("elsewhere", *watches), SECONDS)
    reference = Rate(computing("elsewhere"), SECONDS, undebugged=True)
    return Row(name, "passes/s", measure, AtLeast(0.9), reference, against="undebugged")


ROWS = [Row("watch-hardware-hits", "hits/s", Rate(HARDWARE_HITS))]
for kind, watches in WATCHES.items():
    ROWS += [
        against_software(f"watch-{kind}", "elsewhere", watches, goal=1000),
        against_undebugged(f"watch-{kind}-native", watches),
        against_software(f"watch-{kind}-same-page", "beside", watches, goal=10),
    ]
