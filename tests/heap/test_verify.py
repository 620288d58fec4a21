"""`monitor heap verify` finds each planted fault, and blames the right block."""

import re

import pytest

from tests.heap.libraries import EVERY_LIBC

OVERRUNS = [
    "overrun", "long_overrun", "zeros", "one_nul", "one_byte_longer", "one_byte_shorter",
    "into_cached", "into_binned", "into_top", "into_mapped",
]  # fmt: skip
OTHER_FAULTS = {
    "double free": ["twice_cached", "twice_fast", "binned_and_cached", "merged_and_cached"],
    "broken free list": ["cache_link", "fast_link", "forward_link", "backward_link", "size_link"],
    "write after free": ["cache_mark", "footer"],
}
KINDS = dict.fromkeys(OVERRUNS, "damaged header") | {"bin_loop": "double free"}
KINDS |= {case: kind for kind, cases in OTHER_FAULTS.items() for case in cases}


def findings(report):
    return re.findall(r"^(\w[\w ]+) at block (0x\w+):", report, re.M)


def culprits(report):
    return re.findall(r"block (0x\w+) probably overran", report)


@pytest.mark.parametrize("libc", EVERY_LIBC)
@pytest.mark.parametrize("where", ["", "thread"])
def test_each_fault_is_found_and_nothing_else(run_each, heap_program, libc, where):
    runs = run_each(heap_program("faults.c", libc), [f"{case} {where}" for case in KINDS])
    wrong = {}
    for (gdb, server), (case, kind) in zip(runs, KINDS.items(), strict=True):
        culprit, block = server.expect(r"(?:culprit=(\w+)\n)?block=(\w+)\n").groups()
        report = gdb("monitor heap verify")
        if (findings(report), culprits(report)) != ([(kind, block)], [culprit] * bool(culprit)):
            wrong[case] = f"{block} by {culprit}: {report}"
        assert "no corruption" not in report or case in wrong
    assert not wrong, "\n".join(f"{case}: {text}" for case, text in wrong.items())


@pytest.mark.board
@pytest.mark.smoke
def test_the_walk_goes_on_after_damage(planted):
    gdb = planted("faults.c", "two_overruns")
    assert culprits(gdb("monitor heap verify")) == gdb.told("culprit", 2)
    assert "the heap is corrupt" in gdb("monitor heap leaks")
    assert "hides the blocks" in gdb(f"monitor heap block {gdb.told('block')[0]}")


@pytest.mark.parametrize("case", ["overrun", "one_nul", "into_top"])
def test_the_watch_command_catches_the_writer(planted, case):
    watch = re.search(r"watch \*.*", planted("faults.c", case)("monitor heap verify"))[0]
    next_run = planted("faults.c", case, until="main")
    assert "overrun_by" in next_run(watch, "continue")


@pytest.mark.board
@pytest.mark.parametrize("where", [[], ["thread"]])
def test_damage_is_reported_after_glibc_has_aborted(planted, where):
    gdb = planted("faults.c", "aborts", *where, until="main")
    assert "SIGABRT" in gdb("continue")
    report = gdb("monitor heap verify")
    assert culprits(report) == gdb.told("culprit")
    assert re.search("glibc has stopped the program with: (free|double free)", report)
