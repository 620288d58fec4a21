"""Z1 to Z4, in threads that are born after the point is set."""

import os

import pytest

from tests.rig.tools import x86_only


@pytest.fixture(params=[[], ["--disable", "perf"]], ids=["perf", "ptrace"])
def options(request):
    return request.param


@pytest.mark.board
@pytest.mark.parametrize("arguments", [[], ["block"]], ids=["plain", "signals blocked"])
def test_each_kind_in_each_later_thread(debug, build, options, arguments):
    gdb = debug(build("triggers.c"), *arguments, options=options)
    gdb("hbreak visited", "watch written", "rwatch only_read", "awatch accessed")
    for id in (1, 2, 3):
        assert f"visited (id={id})" in gdb("continue")
        assert f"New value = {id}\n" in gdb("continue")
        assert "read watchpoint 4: only_read\n\nValue = 7" in gdb("continue")
        assert f"New value = {7 + id}\n" in gdb("continue")
        assert gdb.number("id") == id
    assert "exited normally" in gdb("continue")
    assert gdb.server.expect(r"RESULT (\d)")[1] == ("3" if arguments else "0")


@pytest.mark.board
def test_threads_that_exist_already(debug, build, options):
    gdb = debug(build("crew.c"), until="assembled", options=options)
    gdb("hbreak work if round == 50", "ignore 2 100", "break joined")
    assert "joined ()" in gdb("continue")
    assert "already hit 4 times" in gdb("info breakpoints 2")


@pytest.mark.board
def test_detaching_takes_the_triggers_away(debug, build, options):
    gdb = debug(build("triggers.c"), options=options)
    assert "New value = 1" in gdb("watch written", "continue")
    gdb("hbreak visited", "detach")
    gdb.server.expect("RESULT 0\n")


@x86_only
def test_perf_is_not_used_when_disabled(debug, build):
    gdb = debug(build("triggers.c"), options=["--disable", "perf"])
    assert "New value = 1" in gdb("set breakpoint always-inserted on", "watch written", "continue")
    descriptors = os.scandir(f"/proc/{gdb.server.pid}/fd")
    assert not [each for each in descriptors if "perf_event" in os.readlink(each)]
