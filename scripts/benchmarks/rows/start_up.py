"""Starting the server, and getting to main with a gdb that has no local files."""

from dataclasses import replace

from ..measures import LAUNCHES, MB, Reading, import_trio_milliseconds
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

ROWS = [
    Row(
        "start-up-time",
        "ms",
        Reading(TO_MAIN_LOCALLY, lambda outcome: 1000 * outcome.start_up, runs=LAUNCHES),
        AtMost(2),
        reference=import_trio_milliseconds,
        against="import trio",
    ),
    Row(
        "start-up-memory",
        "MB",
        Reading(TO_MAIN, lambda outcome: outcome.peak_bytes / MB),
        Under(50),
    ),
    Row(
        "packets-to-main",
        "packets",
        Reading(TO_MAIN, lambda outcome: outcome.gdb_output.count("Sending packet: ")),
        AtMost(2 / 3),
    ),
]
