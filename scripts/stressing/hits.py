"""32 threads hit one breakpoint and one guarded watchpoint. Each hit is reported exactly once."""

import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.rig.driver import PC, Driver, pc_of
from tests.rig.machine import CPU
from tests.rig.processes import Gdb
from tests.rig.protocol import hexed, stop_fields
from tests.rig.tools import FIXED, addresses

from .run import Run

_THREADS = 32
_MOST_LAPS_WITH_GDB = 40
_SHARE_WITH_GDB = 10


def stress(run: Run) -> str:
    if CPU != "x86_64":
        return "skipped: the client here expects watchpoints to stop after the access, as on x86"
    program = run.build("safety/crowd.c", "-O1", *FIXED)
    laps = -(-run.count // (2 * _THREADS))
    few = min(_MOST_LAPS_WITH_GDB, -(-laps // _SHARE_WITH_GDB))
    for non_stop in (False, True):
        # The seed decides in which mode the breakpoint is a trap, and in which a trigger.
        options = ["--disable", "hardware"] * ((run.seed + non_stop) % 2)
        _count(run.serve(*options), program, laps, non_stop)
        _count_with_gdb(run.serve(), program, few, non_stop)
    exact, by_gdb = 2 * _THREADS * laps, 2 * _THREADS * few
    return f"exactly {exact} hits in each of all-stop and non-stop, and {by_gdb} in each by gdb"


def _count(server, program: Path, laps: int, non_stop: bool) -> None:
    symbols, seen = addresses(program), Counter[tuple[str, str]]()
    with closing(Driver(server.port, non_stop)) as driver:
        assert driver.greet()(f"vRun;{hexed(program)};{hexed(laps)}").startswith("T05")
        driver.insert([f"0,{symbols['site']:x},1", f"2,{symbols['stores']:x},{8 * _THREADS:x}"])
        driver.resume()
        while (stop := driver.next_stop()).startswith("T05"):
            fields = stop_fields(stop)
            thread = fields["thread"]
            seen[thread, fields.get("watch", "site")] += 1
            if "watch" not in fields:
                assert pc_of(fields) == symbols["site"], stop
                past = symbols["past_site"].to_bytes(8, "little").hex()
                driver.order(f"Hg{thread}", f"P{PC}={past}")
            driver.resume(f"c:{thread}" if non_stop else "c")
    assert stop.startswith("W00"), stop
    assert list(seen.values()) == [laps] * 2 * _THREADS, seen


def _count_with_gdb(server, program: Path, laps: int, non_stop: bool) -> None:
    """gdb counts a write only if the value has changed since its last look, hence `awatch`."""
    with closing(Gdb(program)) as gdb:
        gdb(f"set non-stop {non_stop:d}", "set print thread-events off")
        gdb(f"target extended-remote 127.0.0.1:{server.port}", f"set remote exec-file {program}")
        gdb(f"start {laps}", "break *site", "ignore 2 1000000", "awatch stores", "ignore 3 1000000")
        assert "exited normally" in gdb("continue")
        counts = re.findall(r"already hit (\d+)", gdb("info breakpoints"))
        assert counts == [str(_THREADS * laps)] * 2, counts
