"""Stops change neither what the program has done with SIGTRAP nor when its waits end."""

import pytest

from tests.harm.helpers import WATCH, assert_passes, on_boards, run_to_end
from tests.points.helpers import functions_until_done, insert

with_and_without_perf = pytest.mark.parametrize(
    "options", [(), ("--disable", "perf")], ids=["default", "no-perf"]
)


@with_and_without_perf
@pytest.mark.parametrize("variant", ["handled blocked", "ignored", "blocked thread"])
def test_sigtrap_survives_a_dlopen_with_no_point_set(launch, variant, options):
    gdb = launch("trap_action", variant, options=options, run=False)
    assert "exited normally" in gdb("continue")
    assert_passes(gdb.program)


@with_and_without_perf
def test_sigtrap_survives_a_dlopen_in_an_attached_process(attach, options):
    gdb = attach("trap_action", "handled blocked thread", options=options, run=False)
    gdb.program.send("\n")
    assert "exited normally" in gdb("continue")
    assert_passes(gdb.program)


def test_sigtrap_survives_a_dlopen_in_a_busy_program(launch):
    gdb = launch("trap_action", "handled blocked busy")
    if "perf" not in gdb("monitor points"):
        pytest.skip("needs triggers that are set through perf")
    assert "exited normally" in gdb("continue")
    assert_passes(gdb.program)


CALLS = [on_boards("sigtimedwait"), "semtimedop", "epoll_wait", "epoll_pwait2", "io_getevents"]
CALLS += ["poll", "nanosleep", "SO_RCVTIMEO", "SO_SNDTIMEO", "VTIME"]


@pytest.mark.parametrize("call", CALLS)
def test_a_timeout_ends_however_often_the_program_stops(launch, call):
    """The stops go on until the wait is over, so one that starts afresh at each never ends."""
    gdb = launch("timeouts", call)
    gdb(f"ignore {insert(gdb, 'break tick')} 1000000000")
    assert functions_until_done(gdb) == []
    run_to_end(gdb)


def test_no_signal_is_lost_when_the_queue_is_full(launch):
    gdb = launch("full_queue")
    gdb("handle SIG34 nostop noprint pass", WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)
