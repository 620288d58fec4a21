"""Steps among thousands of sleeping threads, none of which may starve."""

import pytest

from tests.points.helpers import finish


@pytest.mark.parametrize(("threads", "command"), [(2000, "stepi"), (500, "next")])
def test_a_sleeper_gets_its_turn_while_another_thread_is_stepped(begin, threads, command):
    gdb = begin("crowd.c", threads)
    gdb("tbreak count", "continue", f"{command} 5")
    ticks = gdb.number("ticks")
    for _ in range(100):
        gdb(f"{command} 10")
        if gdb.number("ticks") >= ticks + 2:
            break
    else:
        pytest.fail("the ticking thread has starved")
    assert gdb.number("$_thread") == 1
    gdb("set var stop = 1")
    assert finish(gdb) == ["2"]


@pytest.mark.board
def test_a_step_that_needs_a_sleeper_gets_its_answer(begin):
    gdb = begin("crowd.c", 100)
    gdb("tbreak converse", "continue")
    for answered in (1, 2):
        gdb("next")
        assert gdb.number("answered") == answered
    gdb("set var stop = 1")
    assert finish(gdb) == ["2"]


def test_detach_after_steps_wakes_every_thread(begin):
    gdb = begin("crowd.c", 100)
    gdb("stepi 5", "set var stop = 1", "detach")
    gdb.server.expect("RESULT 2")
