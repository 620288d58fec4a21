"""Whatever stops a thread inside a pad finds it in the program."""

import pytest

from tests.points.helpers import finish, undebugged
from tests.speed.helpers import both_ways, frames, has_pad, hits_until_done, pc, set_break

# Long, so that the thread spends most of its time in the pad.
NEVER = " || ".join(f"never * i == {number}" for number in range(1, 9))


@both_ways
def test_a_signal_handler_unwinds_into_the_program(begin, options):
    gdb = begin("endless.c", "timer", options=options, flags=["-O2"])
    site = set_break(gdb, f"hot if {NEVER}")
    assert hits_until_done(gdb) == []
    assert has_pad(gdb, site)
    assert finish(gdb) == ["spun"]


@both_ways
def test_a_signal_that_stops_shows_the_programs_frames(begin, options):
    gdb = begin("endless.c", "timer", options=options)
    site = set_break(gdb, f"hot if {NEVER}")
    gdb("tbreak hot if i == 5000", "continue", "handle SIGALRM stop print nopass")
    for _ in range(20):
        assert "SIGALRM" in gdb("continue")
        assert frames(gdb) in (["hot", "spin", "main"], ["spin", "main"])
    assert has_pad(gdb, site)
    gdb("handle SIGALRM nostop noprint", "set var stop = 1")
    assert finish(gdb) == ["spun"]


@both_ways
def test_ctrl_c_shows_the_programs_frames(begin, options):
    gdb = begin("endless.c", options=options, flags=["-O2"])
    site = set_break(gdb, f"hot if {NEVER}")
    for _ in range(20):
        gdb("set var announce = 1")
        gdb.send("continue\n")
        gdb.server.expect("spinning")
        assert "SIGINT" in gdb.interrupt()
        stack = frames(gdb)
        assert stack[-2:] == ["spin", "main"] and (
            stack[:-2] in ([], ["hot"]) or "dprintf" in stack
        )
    assert has_pad(gdb, site)
    gdb("set var stop = 1")
    assert finish(gdb) == ["spun"]


watches = pytest.mark.parametrize(
    "watched", ["watched.large.bytes[8]", "watched.large"], ids=["trigger", "guard"]
)


@watches
def test_a_copied_store_hits_a_watchpoint(begin, watched):
    gdb = begin("accesses.c", flags=["-O2"])
    site = set_break(gdb, "store if pass < 0")
    assert "New value" in gdb(f"watch {watched}", "continue")
    assert (frames(gdb), gdb.number("pass")) == (["store", "main"], 300)
    assert pc(gdb) > site and has_pad(gdb, site)
    assert hits_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)


@watches
@pytest.mark.parametrize("options", [(), ("--disable", "perf")], ids=["perf", "ptrace"])
def test_what_a_condition_reads_hits_no_watchpoint(begin, watched, options):
    gdb = begin("accesses.c", flags=["-O2"], options=options)
    site = set_break(gdb, "store if watched.large.bytes[8] == 7 && pass == 350")
    assert "New value" in gdb(f"awatch {watched}", "continue")
    assert gdb.number("pass") == 300
    assert hits_until_done(gdb, "pass") == [(350,)]
    assert has_pad(gdb, site)
    assert finish(gdb) == undebugged(gdb)


@both_ways
def test_a_copied_instruction_faults_at_its_own_address(begin, options):
    gdb = begin("accesses.c", "fault", flags=["-O2"], options=options)
    site = set_break(gdb, "store if pass < 0")
    assert "SIGSEGV" in gdb("continue")
    assert (pc(gdb), frames(gdb)) == (site, ["store", "main"])
    assert has_pad(gdb, site)
    assert hits_until_done(gdb) == []
    assert finish(gdb) == undebugged(gdb)
