"""Generated programs stop where single-stepping says. TRAPLINE_TEST_SEEDS=40 tries more."""

import os
import random
import re

import pytest

from tests.points.generator import any_step, exact_step, source_of, watched_range
from tests.points.helpers import EVERY_MECHANISM, finish, insert, stops_until_done, undebugged
from tests.rig.machine import compile_program
from tests.rig.processes import Gdb

SEEDS = range(int(os.environ.get("TRAPLINE_TEST_SEEDS", "7")))
seeded = pytest.mark.parametrize(
    ("seed", "mode"), [(seed, EVERY_MECHANISM[seed % len(EVERY_MECHANISM)]) for seed in SEEDS]
)


def generate(rng, make_step, directory):
    steps = [make_step(rng) for _ in range(80)]
    source = directory / "generated.c"
    source.write_text(source_of(steps))
    optimization = rng.choice([["-O0"], ["-O2"], ["-O3", "-march=native"]])
    flags = ["-fno-builtin", "-Wl,-z,now", *optimization]
    return steps, compile_program(source, directory / "generated", *flags)


def watch(gdb, command, watched):
    return insert(gdb, f"{command} -l *(unsigned char (*)[{watched.length}]) {watched}")


def changes(gdb, ranges):
    """For each watchpoint, every new value and the address of the instruction after the write."""
    gdb("break done", "set print elements unlimited", "display/x $pc")
    found = {watch(gdb, "watch", watched): [] for watched in ranges}
    for stop in stops_until_done(gdb, limit=5000):
        pc = re.search(r"\$pc = (\w+)", stop.text)[1]
        for number, value in re.findall(r"point (\d+): .*\s+Old .*\nNew value = (.*)", stop.text):
            found[int(number)].append((pc, value))
    return dict(zip(ranges, found.values(), strict=True))


@seeded
def test_watch_stops_where_single_stepping_does(launch, own, tmp_path, seed):
    rng = random.Random(seed)
    _, program = generate(rng, any_step, tmp_path)
    ranges = [watched_range(rng) for _ in range(rng.randint(4, 9))]
    stepper = own(Gdb(program))
    stepper("set can-use-hw-watchpoints 0", "tbreak step0", "run")
    expected = changes(stepper, ranges)
    assert any(expected.values())
    gdb = launch(program, until="step0")
    assert changes(gdb, ranges) == expected
    assert finish(gdb) == undebugged(gdb)


@seeded
def test_rwatch_and_awatch_stop_in_the_statements_that_reach_them(launch, tmp_path, seed):
    """Single-stepping cannot see reads, so the generator says what each statement touches."""
    rng = random.Random(seed)
    steps, program = generate(rng, exact_step, tmp_path)
    gdb = launch(program, until="ready")
    gdb("break done")
    ranges, expected = [], set()
    for watched in (watched_range(rng) for _ in range(rng.randint(4, 9))):
        # gdb takes an address in two watchpoints as a hit of both.
        if not any(map(watched.meets, ranges)):
            ranges.append(watched)
            command = rng.choice(["rwatch", "awatch"])
            number = watch(gdb, command, watched)
            for index, step in enumerate(steps):
                if any(map(watched.meets, step.reads + step.writes * (command == "awatch"))):
                    expected.add((f"step{index}", number))
    stops = stops_until_done(gdb)
    assert {(stop.function, number) for stop in stops for number in stop.numbers} == expected
    assert finish(gdb) == undebugged(gdb)
