import re

import pytest

from tests.rig.machine import THERE, run_there

pytestmark = pytest.mark.board

SOURCES = pytest.mark.parametrize("options", [[], ["--disable=perf"]], ids=["perf", "proc"])


def counts(gdb):
    rows = re.findall(r"^([a-z-]+) +(\d+) +(\d+) ", gdb("monitor perf"), re.M)
    return {name: (int(total), int(last)) for name, total, last in rows}


@SOURCES
def test_a_line_shows_the_faults_that_it_caused(debug, build, options):
    gdb = debug(build("faults.c"), until="lines", options=options)
    gdb("monitor perf start minor-faults major-faults")
    assert counts(gdb) == {"minor-faults": (0, 0), "major-faults": (0, 0)}
    gdb("next")
    assert counts(gdb)["minor-faults"] == counts(gdb)["minor-faults"] == (1, 1)
    gdb("next")
    assert counts(gdb)["minor-faults"] == (1, 0)
    gdb("next")  # over a call, which takes several stops that gdb does not show
    assert counts(gdb)["minor-faults"] == (21, 20)


def test_the_last_interval_needs_no_command_at_its_start(debug, build):
    gdb = debug(build("faults.c"), until="lines")
    gdb("monitor perf start faults", "next", "next", "next")
    assert counts(gdb) == {"faults": (21, 20)}


@SOURCES
def test_threads_count_after_they_exit_and_children_do_not(debug, build, options):
    gdb = debug(build("faults.c"), options=options)
    gdb("monitor perf start -e Minor-Faults,task-clock  cs", "break done", "continue")
    found = counts(gdb)
    assert 322 <= found["minor-faults"][0] < 1000
    assert found["task-clock"][0] > 0 and found["cs"][0] > 0


def test_what_is_missing_is_named(debug, build):
    gdb = debug(build("faults.c"), options=["--disable=perf"])
    assert "cycles, instructions: not available: perf is turned off" in gdb("monitor perf start")
    printed = gdb("monitor perf")
    assert re.search(r"^cycles +- +- +not available", printed, re.M)
    assert re.search(r"^task-clock +\d+ +0 +/proc", printed, re.M)


def test_mistakes_leave_the_counts_alone(debug, build):
    gdb = debug(build("faults.c"), until="lines")
    assert "perf start" in gdb("monitor perf")
    gdb("monitor perf start Minor_Faults", "next")
    assert re.search("Unknown event 'minor'.*minor-faults", gdb("monitor perf start minor"))
    assert "Did you mean 'perf start'" in gdb("monitor perf strat cycles")
    assert "Did you mean 'threads'" in gdb("monitor thraeds")
    assert re.search("minor-faults +1 +1", gdb("monitor perf stop"))
    assert "Nothing is being counted" in gdb("monitor perf")


def test_every_stop_counts_for_a_client_that_lists_no_threads(serve, raw, build):
    client = raw(serve(build("faults.c")))

    def monitor(line):
        printed, reply = "", client("qRcmd," + line.encode().hex())
        while reply != "OK":
            printed, reply = printed + bytes.fromhex(reply[1:]).decode(), client.reply()
        return printed

    monitor("perf start task-clock")
    client("QCatchSyscalls:1")
    for _ in range(3):
        client("vCont;c")
    total, last = map(int, re.search(r"task-clock +(\d+) +(\d+)", monitor("perf")).groups())
    assert 0 < last < total


def test_a_user_who_may_not_count_in_the_kernel(serve, connect, build):
    """perf would count no context switch for them, without a word."""
    if THERE or int(run_there("cat", "/proc/sys/kernel/perf_event_paranoid")) < 2:
        pytest.skip("this needs unshare, and kernel.perf_event_paranoid at 2 or more")
    gdb = connect(serve(build("faults.c"), prefix=["unshare", "-Ur"]), build("faults.c"))
    assert "cs: /proc (perf is refused" in gdb("monitor perf start minor-faults cs")
    gdb("break done", "continue")
    assert counts(gdb)["cs"][0] > 0 and counts(gdb)["minor-faults"][0] >= 322
