"""Starting the server, getting to main with a gdb that has no local files, and first running."""

from dataclasses import replace

from ..measures import LAUNCHES, MB, Reading
from ..row import AtMost, Row, Under
from ..scenario import CONNECT, LOCAL_FILES, Scenario

TO_MAIN = Scenario(
    "loop",
    ("1", "0"),
    opening=("set debug remote 1",),
    timed=(CONNECT, "break main", "continue", "set debug remote 0"),
    checks={"function()": "'main'"},
)
# Gets there sooner, for a row that runs often and does not care how.
TO_MAIN_LOCALLY = replace(TO_MAIN, opening=LOCAL_FILES)
FIRST_CONTINUE = Scenario(
    "libraries",
    ("200", "{work}"),
    attach=True,
    opening=(*LOCAL_FILES, CONNECT),
    prepare=("break ready", "watch watched", "set var go = 1"),
    timed=("continue",),
    checks={
        "function()": "'ready'",
        "gdb.execute('info shared', False, True).count('/library')": "200",
    },
)

ROWS = [
    Row(
        "start-up-time",
        "ms",
        Reading(TO_MAIN_LOCALLY, lambda outcome: 1000 * outcome.start_up, runs=LAUNCHES),
        headline="Start-up",
    ),
    Row(
        "start-up-memory",
        "MB",
        Reading(TO_MAIN, lambda outcome: outcome.peak_bytes / MB),
        Under(50),
        headline="Memory: gdbserver's over ours",
    ),
    Row(
        "packets-to-main",
        "packets",
        Reading(TO_MAIN, lambda outcome: outcome.gdb_output.count("Sending packet: ")),
        AtMost(2 / 3),
    ),
    Row(
        "first-continue-200-libraries",
        "s",
        Reading(FIRST_CONTINUE, lambda outcome: outcome.seconds),
        headline="First continue, 200 libraries",
    ),
]
