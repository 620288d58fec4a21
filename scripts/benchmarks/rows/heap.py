"""The heap commands, against only fetching the same heap with `gcore`, and against themselves."""

from dataclasses import dataclass

from ..measures import QUICK_DIVISOR, FixedRate
from ..processes import Failed, last_words
from ..rig import Rig
from ..row import AtLeast, Row
from ..scenario import Scenario, run

MILLION = 1_000_000
ANSWERS = {"verify": "no corruption", "leaks": "3 blocks, 3000 bytes"}


def on_heap(command: str) -> Scenario:
    return Scenario("heap", ("{n}",), timed=(command,))


@dataclass(frozen=True)
class BlockRate:
    """Blocks a second for a heap command that gives the right answer."""

    command: str
    blocks: int

    def __call__(self, rig: Rig, server: str) -> float:
        blocks = self.blocks // (QUICK_DIVISOR if rig.quick else 1)
        outcome = run(on_heap(f"monitor heap {self.command}"), rig, server, blocks)
        if ANSWERS[self.command] not in outcome.gdb_output:
            raise Failed(f"no '{ANSWERS[self.command]}': {last_words(outcome.gdb_output)}")
        return blocks / outcome.seconds


def at_ten_million(command: str) -> Row:
    """Linear, if a block costs little more than in a heap a tenth of the size."""
    return Row(
        f"heap-{command}-10m",
        "blocks/s",
        BlockRate(command, 10 * MILLION),
        AtLeast(0.67),
        reference=BlockRate(command, MILLION),
        against="itself at 1m",
    )


GCORE = FixedRate(on_heap("gcore output"), MILLION)

ROWS = [
    Row("heap-verify-1m", "blocks/s", BlockRate("verify", MILLION), AtLeast(2), reference=GCORE),
    Row("heap-leaks-1m", "blocks/s", BlockRate("leaks", MILLION), AtLeast(1), reference=GCORE),
    *map(at_ten_million, ANSWERS),
]
