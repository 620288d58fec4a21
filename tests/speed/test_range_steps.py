"""`next` and `step` over a loop within one line. Single steps would not get through these."""

import pytest

from tests.points.helpers import finish
from tests.rig.machine import CPU
from tests.speed.helpers import MANY, both_ways, frames, instructions, line_of

pytestmark = pytest.mark.skipif(CPU == "riscv64", reason="gdb sends no range steps on RISC-V")


def go_to(gdb, comment):
    gdb(f"tbreak one_line.c:{line_of('one_line.c', comment)} thread 1")
    assert f"/* {comment} */" in gdb("continue")


@pytest.mark.board
@both_ways
@pytest.mark.parametrize("command", ["next", "step"])
def test_a_loop_runs_to_the_next_line(begin, options, command):
    gdb = begin("one_line.c", MANY, "plain", options=options)
    go_to(gdb, "plain")
    assert "/* after plain */" in gdb(command)
    assert gdb.number("mine") == MANY
    assert finish(gdb) == ["looped"]


@both_ways
def test_next_passes_calls_and_step_enters_them(begin, options):
    gdb = begin("one_line.c", MANY, "rare", options=options)
    go_to(gdb, "rare")
    assert f"callee (i={MANY // 4})" in gdb("step")
    gdb("finish")
    assert "/* after rare */" in gdb("next")
    assert gdb.number("sum") == MANY * 10 // 4
    assert finish(gdb) == ["looped"]


@both_ways
def test_breakpoints_in_the_line_and_in_a_callee_stop_it(begin, options):
    gdb = begin("one_line.c", MANY, "rare", options=options)
    go_to(gdb, "rare")
    assert f"callee (i={MANY // 2})" in gdb(f"tbreak callee if i == {MANY // 2}", "next")
    call = next(a for a, text in instructions(gdb, "rare_events").items() if "<callee>" in text)
    assert "Breakpoint" in gdb("finish", f"break *{call}", "next")
    assert gdb.number("i") == MANY * 3 // 4
    assert finish(gdb) == ["looped"]


@both_ways
def test_a_false_condition_in_the_loop_slows_nothing(begin, options):
    gdb = begin("one_line.c", MANY, "rare", options=options)
    go_to(gdb, "rare")
    code = instructions(gdb, "rare_events")
    divide = next(a for a, text in code.items() if "div" in text)
    assert "Breakpoint" in gdb(f"break *{divide} if i == {MANY - 5}", "next")
    assert gdb.number("i") == MANY - 5
    assert "/* after rare */" in gdb("next")
    assert finish(gdb) == ["looped"]


@pytest.mark.parametrize("watched", ["large.bytes[9]", "large"], ids=["trigger", "guard"])
def test_a_watchpoint_stops_it(begin, watched):
    gdb = begin("one_line.c", MANY, "rare")
    go_to(gdb, "rare")
    gdb(f"watch {watched}")
    for count in (1, 2, 3):
        assert "New value" in gdb("next")
        assert gdb.number("large.bytes[9]") == count
    assert finish(gdb) == ["looped"]


@both_ways
def test_signal_handlers_run_meanwhile(begin, options):
    gdb = begin("one_line.c", 0, "timer", options=options)
    go_to(gdb, "waiting")
    assert "/* after waiting */" in gdb("next")
    assert gdb.number("signals") >= 20
    assert finish(gdb) == ["looped"]


@both_ways
def test_ctrl_c_ends_it_and_leaves_no_exit_behind(begin, options):
    gdb = begin("one_line.c", 0, "waiting", options=options)
    go_to(gdb, "waiting")
    gdb.send("next\n")
    gdb.server.expect("far into the loop")
    assert "SIGINT" in gdb.interrupt()
    assert frames(gdb) == ["waiting", "main"]
    assert ", done ()" in gdb("set var released = 1", "continue")
    assert finish(gdb) == ["looped"]


@both_ways
@pytest.mark.parametrize("non_stop", ["off", "on"])
def test_other_threads_pass_the_exits(begin, options, non_stop):
    gdb = begin("one_line.c", MANY, "rivals", options=options, setup=[f"set non-stop {non_stop}"])
    gdb("set range-stepping on")  # in non-stop mode, gdb 13 does not ask for them by itself
    go_to(gdb, "plain")
    assert "/* after plain */" in gdb("next")
    assert (gdb.number("$_thread"), gdb.number("mine")) == (1, MANY)
    assert finish(gdb) == ["looped"]
