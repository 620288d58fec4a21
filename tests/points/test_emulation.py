"""Accesses beside a guarded watchpoint are done for the program, with few stops and none missed."""

import re

import pytest

from tests.points.helpers import finish, functions_until_done, undebugged
from tests.rig.tools import x86_only


def stops_taken(gdb, command="watch"):
    """Run to the end with no hit, and return how often the kernel has stopped the main thread."""
    gdb(f"{command} s.watched")
    assert functions_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)
    return int(re.search(r"STOPS (\d+)", gdb.server.output)[1])


@pytest.fixture
def neighbours(begin):
    return lambda how: begin("neighbours", how, flags=["-O1"])


@x86_only
@pytest.mark.parametrize(
    "how",
    [
        *("fill", "fill-backwards", "copy", "copy-words", "move-backwards", "smear"),
        *("same-bytes", "unreadable", "memset", "memmove", "count"),
    ],
)
def test_a_loop_beside_a_watch_takes_few_stops(neighbours, how):
    gdb = neighbours(how)
    gdb("handle SIGSEGV nostop noprint pass")
    assert stops_taken(gdb) < 150


@x86_only
@pytest.mark.parametrize("how", ["fill", "copy", "copy-out", "count"])
def test_a_loop_beside_a_read_watch_takes_few_stops(neighbours, how):
    assert stops_taken(neighbours(how), "awatch") < 150


@pytest.mark.board
def test_atomic_updates_by_two_threads_add_up(neighbours):
    stops_taken(neighbours("threads"))


@x86_only
@pytest.mark.parametrize(
    ("how", "places"), [("overrun", [(1, 2), (2, 1), (3, 0)]), ("underrun", [(252, 1), (250, 0)])]
)
def test_a_repeat_stops_after_each_element_that_it_changes(neighbours, how, places):
    gdb = neighbours(how)
    gdb("watch s.watched")
    for place in places:
        assert "New value" in gdb("continue")
        assert (gdb.number("$rdi - (long) &s.watched"), gdb.number("$rcx")) == place
    assert functions_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)


@x86_only
@pytest.mark.parametrize("mode", ["default", "no-hardware"])
def test_a_row_of_stores_skips_neither_a_breakpoint_nor_a_hit(neighbours):
    gdb = neighbours("row")
    gdb("watch s.watched", "break *row_middle")
    assert "Breakpoint" in gdb("continue")
    assert gdb.number("$pc == &row_middle")
    assert "New value" in gdb("continue")
    assert gdb.number("$pc == &row_end")


@x86_only
def test_a_row_of_stores_skips_no_trigger(neighbours):
    gdb = neighbours("row")
    gdb("watch s.watched", "watch *(long *) (s.before + 8192 + 8)")
    for place in ("row_middle", "row_end"):
        assert "New value" in gdb("continue")
        assert gdb.number(f"$pc == &{place}")


@x86_only
def test_a_step_does_one_store_of_a_row(neighbours):
    gdb = neighbours("row")
    gdb("watch s.watched", "tbreak *((char *) &row_middle - 11)", "continue", "stepi")
    assert "incq" in gdb("x/i $pc")
