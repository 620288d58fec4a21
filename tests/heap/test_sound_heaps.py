"""No false reports: in heaps of unusual shapes, inside malloc, and at random stops.

TRAPLINE_TEST_HEAP_STOPS=200 makes that many random stops in each program, and checks after every
instruction of malloc where a sample is otherwise taken.
"""

import os
import random
import signal
import time

import pytest

from tests.heap.libraries import EVERY_LIBC

FULL = os.environ.get("TRAPLINE_TEST_HEAP_STOPS")
STOPS = int(FULL or 10)
SHAPES = ["own_sbrk", "blocked_brk", "many_heaps", "aligned", "tuned", "states"]

PYTHON = """
import random
print("started", flush=True)
kept = {}
while True:
    size = random.choice([30, 300, 3000, 300000])
    kept[random.randrange(500)] = [bytes(random.randrange(size)), str(size) * 20]
"""
BASH = """
echo started
declare -A kept
while :; do
    printf -v text "%$((RANDOM % 3000))s"
    kept[$((RANDOM % 300))]=${text// /ab}
    unset "kept[$((RANDOM % 300))]"
done
"""


@pytest.mark.parametrize("libc", EVERY_LIBC)
def test_unusual_shapes(run_each, heap_program, libc):
    runs = run_each(heap_program("shapes.c", libc), SHAPES)
    for (gdb, _), shape in zip(runs, SHAPES, strict=True):
        assert gdb("monitor heap verify") == "no corruption\n", shape
        assert " 1 blocks, 100" in gdb("monitor heap leaks"), shape


@pytest.mark.timeout(1200 if FULL else 120)
@pytest.mark.parametrize("libc", EVERY_LIBC)
@pytest.mark.parametrize("case", ["exercise", "exercise_in_thread"])
def test_stops_inside_malloc(planted, libc, case):
    gdb = planted("shapes.c", case, libc=libc)
    gdb("break ready", "up 2", "advance +1")
    steps = random.Random(1)
    stops = unjudged = 0
    while "Breakpoint 2, " not in gdb(f"stepi {1 if FULL else steps.randrange(1, 100)}"):
        report = gdb("monitor heap verify")
        assert report.startswith("no corruption\n"), gdb("x/i $pc", "bt")
        stops += 1
        unjudged += "not judged" in report
    print(f"{stops} stops, {unjudged} with a part not judged")
    assert unjudged if FULL else stops > 10


@pytest.mark.parametrize("libc", EVERY_LIBC)
def test_a_signal_handler_that_has_interrupted_malloc(planted, libc):
    gdb = planted("shapes.c", "exercise", libc=libc)
    gdb("break ready", "tbreak sbrk", "continue")
    while "not judged" not in gdb("monitor heap verify"):
        assert "Breakpoint 2, " not in gdb("stepi")
    assert "Breakpoint 2, " in gdb("signal SIGUSR1")
    assert gdb("monitor heap verify").startswith("no corruption\nNote: malloc is in the middle")


@pytest.mark.timeout(120 + 2 * STOPS)
@pytest.mark.parametrize("name", ["python3", "bash", "c++", "c++ on debian-13"])
def test_random_stops(serve, connect, heap_program, name):
    if name.startswith("c++"):
        libc = name.partition(" on ")[2] or "native"
        command = [heap_program("churn.cc", libc, ["-O2", "-lstdc++"])]
    else:
        command = [f"/usr/bin/{name}", "-c", PYTHON if name == "python3" else BASH]
    server = serve(*command, env=os.environ | {"PYTHONMALLOC": "malloc"})
    gdb = connect(server, command[0])
    delays = random.Random(2)
    unjudged = 0
    for stop in range(STOPS):
        gdb.send("continue\n")
        server.wait_for("started\n")
        time.sleep(delays.uniform(0.002, 0.03))
        os.kill(server.program_pid, signal.SIGINT)
        assert "SIGINT" in gdb.until_prompt()
        report = gdb("monitor heap verify")
        assert report.startswith("no corruption\n"), gdb("thread apply all bt")
        unjudged += "not judged" in report
        if name.startswith("c++") and stop % 2:
            assert " 0 blocks, 0 bytes" in gdb("monitor heap leaks"), gdb("thread apply all bt")
    print(f"{STOPS} stops, {unjudged} with a part not judged")
