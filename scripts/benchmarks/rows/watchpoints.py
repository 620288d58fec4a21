"""Watchpoints that the hardware can serve, and those too large or too many for it."""

from ..measures import LONG, Microseconds, Rate
from ..row import AtLeast, Row
from ..scenario import Scenario

SOFTWARE = "set can-use-hw-watchpoints 0"
# In both, the last watch covers the byte that the program writes at its end.
WATCHES = {
    "64k": ("watch area.big",),
    "64-separate": tuple(f"watch area.big[{32 * index}]" for index in reversed(range(64))),
}
HEADLINES = {"64k": "Watch on 64 KiB", "64-separate": "64 watchpoints"}

HARDWARE_HITS = Scenario(
    "loop",
    ("{n}", "0"),
    prepare=("tbreak done", "watch counter", "python ignore_hits()"),
    timed=("continue",),
    checks={"hits()": "{n}"},
)


def computing(where: str, *prepare: str) -> Scenario:
    checks = {"hits()": "1", "value('far.passes')": "{n}", "function()": "'main'"}
    prepare = (*prepare, "python silence_points()")
    return Scenario("watched", ("{n}", where), prepare=prepare, timed=("continue",), checks=checks)


def against_software(
    name: str, where: str, watches: tuple[str, ...], goal: float, headline: str = ""
) -> Row:
    measure = Rate(computing(where, *watches), LONG)
    reference = Rate(computing(where, SOFTWARE, *watches), LONG)
    return Row(name, "passes/s", measure, AtLeast(goal), reference, "software watch", headline)


def against_undebugged(name: str, watches: tuple[str, ...]) -> Row:
    measure = Rate(computing("elsewhere", *watches), LONG)
    reference = Rate(computing("elsewhere"), LONG, undebugged=True)
    return Row(name, "passes/s", measure, AtLeast(0.9), reference, against="undebugged")


def neighbour_store(*prepare: str) -> Microseconds:
    checks = {"hits()": "1", "value('area.counter')": "{n}"}
    prepare = (*prepare, "watch area.watched", "python silence_points()")
    scenario = Scenario("neighbour", ("{n}",), ("continue",), prepare, checks, level="O2")
    return Microseconds(Rate(scenario, LONG))


ROWS = [
    Row("watch-hardware-hits", "hits/s", Rate(HARDWARE_HITS), AtLeast(1)),
    Row(
        "guard-fault",
        "us/store",
        neighbour_store(),
        reference=neighbour_store(SOFTWARE),
        against="software watch",
    ),
]
for kind, watches in WATCHES.items():
    ROWS += [
        against_software(f"watch-{kind}", "elsewhere", watches, 1000, HEADLINES[kind]),
        against_undebugged(f"watch-{kind}-native", watches),
        against_software(f"watch-{kind}-same-page", "beside", watches, goal=10),
    ]
