"""Many processes and many threads."""

from dataclasses import replace

from ..measures import FixedRate
from ..row import AtLeast, Row
from ..scenario import CONNECT, LOCAL_FILES, Scenario

FORKS = Scenario(
    "forks",
    ("{n}",),
    prepare=("break done",),
    timed=("continue",),
    checks={"value('result')": "{n}"},
)
SHORT_THREADS = replace(FORKS, program="short_threads")
ATTACH = Scenario(
    "service",
    ("{n}",),
    attach=True,
    opening=LOCAL_FILES,
    timed=(CONNECT,),
    checks={"threads()": "{n} + 1"},
)

ROWS = [
    Row(
        "forks-1000", "forks/s", FixedRate(FORKS, 1000), AtLeast(1), headline="A program that forks"
    ),
    Row(
        "short-threads-10000",
        "threads/s",
        FixedRate(SHORT_THREADS, 10_000),
        AtLeast(1),
        headline="A program with short threads",
    ),
    # The server attaches before it listens, so its start-up is part of the work.
    Row("attach-2000", "threads/s", FixedRate(ATTACH, 2000, with_start_up=True), AtLeast(2)),
]
