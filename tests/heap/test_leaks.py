"""`monitor heap leaks`, against what was planted and against valgrind."""

import re
import subprocess

import pytest

from tests.heap.libraries import EVERY_LIBC
from tests.rig.machine import TIMEOUT

LOST = {
    "none": 0, "three": 3, "list": 2000, "ring": 3, "mapped": 2, "behind_freed": 2,
    "in_dead_frame": 1, "exited_thread": 4, "threads": 15, "kept": 0,
}  # fmt: skip


def count(report):
    return int(re.search(r"(\d+) blocks, \d+ bytes", report)[1])


@pytest.mark.board
def test_leaks_are_grouped_by_size_with_samples(planted):
    gdb = planted("leaks.c", "three")
    report = gdb("monitor heap leaks")
    assert report.splitlines()[1].split() == ["1000", "3", "3000", *gdb.told("lost", 3)]
    assert "3 blocks, 3000 bytes" in report


@pytest.mark.parametrize("libc", EVERY_LIBC)
def test_the_count_is_what_was_planted(run_each, heap_program, libc):
    # A static program exports no list of the stacks whose threads have exited.
    lost = {case: n for case, n in LOST.items() if (libc, case) != ("static", "exited_thread")}
    runs = run_each(heap_program("leaks.c", libc), lost)
    reports = [gdb("monitor heap leaks", "monitor heap verify") for gdb, _ in runs]
    assert dict(zip(lost, map(count, reports), strict=True)) == lost
    assert all(report.endswith("no corruption\n") for report in reports)


@pytest.mark.parametrize("case", LOST)
def test_valgrind_counts_the_same(heap_program, case):
    command = ["valgrind", "--undef-value-errors=no", heap_program("leaks.c"), case]
    report = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT).stderr
    counts = re.findall(r"(?:definitely|indirectly) lost: .* in ([\d,]+) blocks", report)
    assert len(counts) == 2
    assert sum(int(text.replace(",", "")) for text in counts) == LOST[case]


def test_the_cache_of_an_exiting_thread_is_not_lost(planted):
    gdb = planted("leaks.c", "exiting")
    gdb("break free")
    counts = []
    while "Breakpoint 2" in gdb("continue"):
        counts.append(count(gdb("monitor heap leaks")))
    assert len(counts) > 7
    assert not any(counts)
