"""A tracepoint that collects two locals into a circular buffer. Every pass must make a frame."""

from dataclasses import replace

from ..measures import LONG, Rate
from ..rig import Rig
from ..row import AtLeast, Row
from ..scenario import Scenario

# Debian's. conda-forge's gdbserver comes without the library.
FAST_SERVER = "/usr/bin/gdbserver"
PRELOAD = ("--wrapper", "env", "LD_PRELOAD=libinproctrace.so", "--")


def tracing(command: str, threads: int = 1) -> Scenario:
    return Scenario(
        "traced",
        ("{n}", str(threads)),
        prepare=(
            "set circular-trace-buffer on",
            "set default-collect twice, negated",
            "tbreak done",
            f"{command} hot:collected",
            "tstart",
            "stepi",  # trapline builds its pads when the program first runs
        ),
        timed=("continue", "tstop"),
        # gdbserver's jump does not reach from a PIE, and its pad overwrites the red zone.
        compiler_options=("-no-pie", *["-mno-red-zone"] * (command == "ftrace")),
        checks={"frames_created()": f"{threads} * {{n}}"},
    )


TRACE = Rate(tracing("trace"), LONG)
PRELOADED = Rate(replace(tracing("ftrace"), server_options=PRELOAD), LONG)


def with_library(rig: Rig, server: str) -> float:
    return PRELOADED(rig, FAST_SERVER)


ROWS = [
    Row("trace", "hits/s", TRACE, AtLeast(100)),
    Row("trace-against-ftrace", "hits/s", TRACE, AtLeast(1), with_library, "its ftrace"),
    Row("trace-8-threads", "hits/s", Rate(tracing("trace", threads=8), LONG, units=8)),
]
