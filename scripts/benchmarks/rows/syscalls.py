"""Catching system calls, and what points that are not hit add to each one."""

import re
from dataclasses import dataclass

from ..measures import QUICK_DIVISOR, Rate
from ..processes import output_of
from ..rig import Rig
from ..row import AtLeast, Row, Within
from ..scenario import Scenario, run

CAUGHT = Scenario(
    "syscalls",
    ("{n}",),
    # By number, because a gdb built without XML knows no names.
    prepare=("tbreak done", 'eval "catch syscall %d", read_number', "python ignore_hits()"),
    timed=("continue",),
    checks={"hits()": "2 * {n}"},  # entry and return
)

CALLS = ("getppid", "read", "syscall")
POINTS = {
    "50-breaks": tuple(f"break cold{tens}{ones}" for tens in range(10) for ones in range(5)),
    "watch-8": ("watch *(char (*)[8]) quiet",),
    "watch-256": ("watch *(char (*)[256]) quiet",),
    "condition": ("set breakpoint condition-evaluation target", "break each_call if kind == 0"),
    # One frame in a hundred calls, because the `trace` row has the cost of a frame.
    "trace": ("set circular-trace-buffer on", "set default-collect kind", "trace each_batch"),
}


def call_loop(call: str, kind: str) -> Scenario:
    timed, checks = ("continue",), {"value('finished')": "1"}
    if kind == "trace":
        timed = ("tstart", "continue", "tstop")
        checks["frames_created() - value('batches')"] = "0"
    return Scenario("calls", (call, "{n}"), timed, POINTS[kind], checks)


@dataclass(frozen=True)
class CallTime:
    """Nanoseconds a call, by the program's own clock."""

    scenario: Scenario
    milliseconds: int = 300
    undebugged: bool = False

    def __call__(self, rig: Rig, server: str) -> float:
        amount = self.milliseconds // (QUICK_DIVISOR if rig.quick else 1)
        if self.undebugged:
            output = output_of([*rig.there, *self.scenario.command(rig, amount)])
        else:
            output = run(self.scenario, rig, server, amount).program_output
        return float(re.search(r"^NANOSECONDS (\S+)", output, re.MULTILINE)[1])


def call_cost(call: str, kind: str) -> Row:
    scenario = call_loop(call, kind)
    measure, reference = CallTime(scenario), CallTime(scenario, undebugged=True)
    return Row(f"{call}-{kind}", "ns/call", measure, Within(50), reference, "undebugged")


ROWS = [
    Row("catch-syscall", "calls/s", Rate(CAUGHT), AtLeast(1)),
    *(call_cost(call, kind) for call in CALLS for kind in POINTS),
]
