"""Rewritten code, children, exec and detach find nothing of a pad."""

import pytest

from tests.points.helpers import finish, results
from tests.rig.tools import x86_only
from tests.speed.helpers import both_ways, has_pad, hits_until_done, set_break


@x86_only
@both_ways
@pytest.mark.parametrize("how", ["in-place", "operand", "protect", "remap"])
def test_rewritten_code_runs_and_keeps_its_breakpoint(begin, options, how):
    gdb = begin("rewriting.c", how, options=options)
    site = set_break(gdb, "*code if pass == 250")
    assert hits_until_done(gdb, "version") == [(0,), (1,), (2,), (3,)]
    assert has_pad(gdb, site)
    assert finish(gdb) == ["rewritten"]


@pytest.mark.board
@both_ways
@pytest.mark.parametrize(("how", "printed"), [("fork", ["left"]), ("vfork", ["clean", "left"])])
def test_a_child_is_let_go_clean_and_the_parent_keeps_its_pad(begin, options, how, printed):
    gdb = begin("leaving.c", how, options=options)
    site = set_break(gdb, "hot if i == 400")
    assert hits_until_done(gdb, "i") == [(400,), (400,)]
    assert has_pad(gdb, site)
    assert finish(gdb) == printed


@both_ways
def test_a_child_that_is_followed_has_the_condition(begin, options):
    gdb = begin("leaving.c", "followed", options=options, setup=["set follow-fork-mode child"])
    gdb("break hot if i == 400", "continue")
    assert "hot (i=400)" in gdb("continue")
    assert gdb.number("$_inferior") == 2
    assert "exited normally" in gdb("continue")
    gdb.server.expect("RESULT left")


@both_ways
def test_exec_starts_afresh(begin, options):
    gdb = begin("leaving.c", "exec", options=options)
    gdb("break hot if i == 400", "continue", "catch exec", "continue")
    assert finish(gdb) == ["clean"]


@pytest.mark.board
@both_ways
def test_detach_leaves_no_jump_and_no_mapping(begin, options):
    gdb = begin("leaving.c", "detach", options=options)
    gdb("break hot if i < 0", "continue", "detach")
    assert results(gdb.server.expect(r"(RESULT|FAILED) .*?\n")[0]) == ["left"]


@both_ways
def test_detach_from_threads_that_are_in_pads(begin, options):
    gdb = begin("hot.c", 5_000_000, 6, options=options, flags=["-O2"])
    assert "=1000000," in gdb("break hot if i == 1000000", "continue")
    gdb("detach")
    gdb.server.expect(f"RESULT {6 * (3 * sum(range(5_000_000)) + 5000 * sum(range(1000)))}")
