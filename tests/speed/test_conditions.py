"""A false condition stays in the process, and a true one looks like any breakpoint."""

import re

import pytest

from tests.points.helpers import finish, undebugged
from tests.rig.tools import x86_only
from tests.speed.helpers import (
    AT_ONCE,
    MANY,
    NO_PADS,
    WHEN_HOT,
    both_ways,
    frames,
    has_pad,
    hits_until_done,
    instructions,
    pc,
    point_rows,
    set_break,
)


@pytest.mark.board
@pytest.mark.smoke
def test_a_false_condition_stays_in_the_process(begin):
    gdb = begin("hot.c", MANY // 10, 1)
    site = set_break(gdb, f"hot if i == {MANY // 10 - 1}")
    assert f"hot (i={MANY // 10 - 1}," in gdb("continue")
    assert (pc(gdb), frames(gdb)) == (site, ["hot", "work", "main"])
    assert has_pad(gdb, site)
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (("-O0", "-pie"), WHEN_HOT),
        (("-O0", "-no-pie"), AT_ONCE),
        (("-O2", "-pie"), AT_ONCE),
        (("-O2", "-static"), WHEN_HOT),
    ],
)
def test_locals_members_and_globals(begin, flags, options):
    gdb = begin("hot.c", MANY, 1, flags=flags, options=options)
    site = set_break(gdb, "hot if item->id == 999 && i > passes - 2000 || never")
    assert hits_until_done(gdb, "i") == [(MANY - 1001,), (MANY - 1,)]
    assert has_pad(gdb, site)
    assert finish(gdb) == undebugged(gdb)


def views_from_each_instruction(gdb, function):
    """What gdb sees at the hits of each instruction, and how many of these had a pad."""
    views, pads = {}, 0
    gdb("set var again = 1")
    for address in instructions(gdb, function):
        gdb(f"break *{address} if pass == 126 || pass == 127")
        views[address] = []
        while ", done ()" not in (text := gdb("continue")):
            assert "Breakpoint" in text, text
            views[address].append(gdb("info registers", "info float", "backtrace", "output pass"))
        pads += has_pad(gdb, address)
        gdb("delete $bpnum")
    gdb("set var again = 0")
    assert finish(gdb) == undebugged(gdb)
    return views, pads


@pytest.mark.parametrize(
    ("function", "flags", "options"),
    [
        ("compiled", ("-O0", "-no-pie"), AT_ONCE),
        ("compiled", ("-O2", "-pie"), AT_ONCE),
        pytest.param("assembled", ("-O2", "-pie"), WHEN_HOT, marks=x86_only),
        pytest.param("assembled", ("-O2", "-no-pie"), AT_ONCE, marks=x86_only),
    ],
)
def test_a_hit_at_any_instruction_looks_as_it_does_without_pads(begin, function, flags, options):
    padded = begin("shapes.c", flags=flags, options=options)
    plain = begin("shapes.c", flags=flags, options=("--disable", "pads,hardware"))
    views, pads = views_from_each_instruction(padded, function)
    assert (views, 0) == views_from_each_instruction(plain, function)
    assert pads > 0.7 * len(views)


@pytest.mark.board
@both_ways
def test_every_hit_in_every_thread_counts_once(begin, options):
    gdb = begin("hot.c", 1_000_000, 8, options=options, flags=["-O2"])
    site = set_break(gdb, "hot if i % 200000 == 199999")
    wanted = [(thread, i) for thread in range(1, 9) for i in range(199_999, 10**6, 200_000)]
    assert sorted(hits_until_done(gdb, "$_thread", "i")) == wanted
    assert has_pad(gdb, site)
    assert finish(gdb) == undebugged(gdb)


@both_ways
def test_non_stop_threads_each_stop_once(begin, options):
    gdb = begin("hot.c", MANY // 4, 4, options=options, setup=["set non-stop on"])
    site = set_break(gdb, f"hot if i == {MANY // 8}")
    gdb("continue &")
    gdb.wait_for("hit Breakpoint 3, hot", times=4)
    assert [f"(i={MANY // 8}," in row for row in gdb.threads()] == [True] * 4
    assert has_pad(gdb, site)
    gdb("delete 2", "continue -a &")
    gdb.wait_for("exited normally")
    gdb.server.expect(f"RESULT {undebugged(gdb)[0]}")


@both_ways
@pytest.mark.parametrize(
    ("condition", "error"),
    [
        ("item->next->id < 0", "Cannot access memory at address 0x0"),
        ("1 / (i - passes / 2) > 1", "Division by zero"),
    ],
    ids=["fault", "division"],
)
def test_a_condition_that_fails_stops_once_and_harms_nothing(begin, options, condition, error):
    gdb = begin("hot.c", MANY, 1, "blocked", options=options)
    site = set_break(gdb, f"hot if {condition}")
    text = gdb("continue")
    assert error in text and f"hot (i={MANY // 2}," in text
    assert has_pad(gdb, site)
    assert hits_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)


@both_ways
def test_threads_that_block_every_signal(begin, options):
    gdb = begin("hot.c", MANY // 10, 3, "blocked", options=options, flags=["-O2"])
    set_break(gdb, "hot if i == 1000000")
    assert sorted(hits_until_done(gdb, "$_thread")) == [(1,), (2,), (3,)]
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.board
@both_ways
def test_a_changed_condition_takes_effect(begin, options):
    gdb = begin("hot.c", 10**6, 1, options=options)
    site = set_break(gdb, "hot if i == 1000")
    assert "(i=1000," in gdb("continue")
    assert "(i=300000," in gdb("condition 3 i == 300000", "continue")
    assert "(i=300001," in gdb("condition 3", "continue")
    assert not has_pad(gdb, site)
    assert "(i=600000," in gdb("condition 3 i == 600000", "break hot if i == 700000", "continue")
    assert "Breakpoint 4, hot (i=700000," in gdb("continue")
    assert has_pad(gdb, site)
    assert finish(gdb) == undebugged(gdb)


@x86_only
@both_ways
def test_a_second_breakpoint_inside_the_jump(begin, options):
    gdb = begin("hot.c", 10**6, 1, options=options)
    first, second = list(instructions(gdb, "hot"))[:2]
    gdb(f"break *{first} if $rdi % 1000 == 999", "continue")
    assert has_pad(gdb, first)
    gdb(f"break *{second} if $rdi % 1000 == 500")
    for address, i in [(second, 1500), (first, 1999), (second, 2500)]:
        gdb("continue")
        assert (pc(gdb), gdb.number("$rdi")) == (address, i)
    assert "another breakpoint" in point_rows(gdb)[first]["Why"]
    gdb("delete 4", "continue")
    assert (pc(gdb), gdb.number("$rdi")) == (first, 2999)
    assert has_pad(gdb, first)
    assert finish(gdb) == undebugged(gdb)


@both_ways
def test_steps_go_through_a_site_one_instruction_at_a_time(begin, options):
    gdb = begin("hot.c", 10**6, 1, options=options, setup=["set breakpoint always-inserted on"])
    code = instructions(gdb, "hot")
    site = min(code)
    gdb(f"break *{site} if never", "tbreak work", "continue", "watch -l passes", "delete $bpnum")
    call = next(a for a, text in instructions(gdb, "work").items() if "<hot>" in text)
    gdb(f"tbreak *{call} if i == 5000", "continue")
    assert has_pad(gdb, site)
    assert instructions(gdb, "hot") == code
    for address in code:
        gdb("stepi")
        assert pc(gdb) == address
    gdb("stepi", "step", "step", "step")
    assert set(frames(gdb)) <= {"hot", "work", "main"}
    assert hits_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)


@both_ways
def test_a_call_from_gdb_passes_a_site(begin, options):
    gdb = begin("hot.c", 10**6, 1, options=options)
    gdb("break hot if i == 5000", "continue")
    assert gdb.number("hot(7, item)") == 21
    assert "Value returned is $1 = 15000" in gdb("finish")
    assert finish(gdb) == undebugged(gdb)


@both_ways
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_exceptions_and_longjmp_leave_a_copied_call(begin, options, level):
    gdb = begin("unwinding.cc", flags=[level, "-lstdc++"], options=options)
    call = next(a for a, text in instructions(gdb, "middle").items() if "<leave" in text)
    gdb(f"break *{call} if pass < 0", "break leave if pass == 400", "continue")
    assert frames(gdb) == ["leave", "middle", "main"]
    assert has_pad(gdb, call)
    assert hits_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.parametrize("options", [NO_PADS, ("--disable", "pads,hardware")])
def test_without_pads_the_stub_tests_conditions_and_says_why(begin, options):
    gdb = begin("hot.c", 1000, 4, options=options)
    site = set_break(gdb, "hot if i == 700")
    assert sorted(hits_until_done(gdb, "$_thread")) == [(1,), (2,), (3,), (4,)]
    row = point_rows(gdb)[site]
    assert row["Condition"] == "in the stub" and "pads are disabled" in row["Why"]
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.parametrize("condition", ["i * 0.5 == 75", "i == $wanted"])
def test_a_condition_that_gdb_keeps_is_not_shown(begin, condition):
    gdb = begin("hot.c", 200, 1, setup=["set $wanted = 150"])
    site = set_break(gdb, f"hot if {condition}")
    assert "(i=150," in gdb("continue")
    assert point_rows(gdb)[site]["Condition"] == "-"


@x86_only
def test_a_site_that_cannot_have_a_pad_says_why(begin):
    gdb = begin("shapes.c", options=AT_ONCE)
    code = instructions(gdb, "compiled")
    call = next(a for a, text in code.items() if re.match(r"call +\*", text))
    gdb("set var again = 1", f"break *{call} if pass == 125", "continue")
    row = point_rows(gdb)[call]
    assert row["Mechanism"] == "trap" and "would return into the middle" in row["Why"]
