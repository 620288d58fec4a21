"""No call fails, loses data or sends wrong bytes because of a guard or a stop."""

import signal

import pytest

from tests.harm.helpers import (
    READ_WATCH,
    WATCH,
    assert_passes,
    continue_until_waiting,
    detach,
    on_boards,
    run_to_end,
)
from tests.points.helpers import functions_until_done
from tests.rig.subject import send_signal
from tests.rig.tools import I386, x86_only


@pytest.mark.parametrize(
    ("variant", "command"),
    [
        ("io_uring", WATCH),
        ("io_uring threaded", READ_WATCH),
        ("io_uring submitted-before", WATCH),
        ("io_uring by-worker", READ_WATCH),
        ("io_uring registered threaded", WATCH),
        ("io_uring no-mapping no-descriptor busy submitted-before", WATCH),
        ("aio", WATCH),
        ("aio threaded", READ_WATCH),
        ("zerocopy", READ_WATCH),
        ("zerocopy threaded", READ_WATCH),
        ("zerocopy header threaded", WATCH),
        ("vmsplice", WATCH),
        on_boards("vmsplice threaded", READ_WATCH),
        on_boards("mapped-twice", WATCH),
    ],
)
def test_memory_that_the_kernel_uses_later(launch, variant, command):
    gdb = launch("kernel_use", variant)
    gdb(command)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@pytest.mark.parametrize(
    "variant", ["long-write threaded", "same-value", pytest.param("vsyscall", marks=x86_only)]
)
def test_a_call_has_its_whole_effect_beside_a_watch(launch, variant):
    gdb = launch("kernel_use", variant)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@pytest.mark.parametrize("variant", ["cmdline", "cmdline threaded"])
def test_reading_the_command_line_under_a_read_watch(launch, variant):
    gdb = launch("kernel_use", variant)
    gdb(READ_WATCH)
    assert functions_until_done(gdb) == ["peek"]
    run_to_end(gdb)


@pytest.mark.parametrize("ending", [on_boards("exit"), "signal", "exec", "killed"])
def test_the_owner_of_a_robust_mutex_is_known_to_have_died(attach, ending):
    gdb = attach("robust", ending)
    gdb(WATCH, "handle SIGTERM nostop noprint pass")
    assert functions_until_done(gdb) == ["touch"]
    if ending == "killed":
        continue_until_waiting(gdb)
        send_signal(gdb.program_pid, signal.SIGKILL)
        gdb.until_prompt()
    else:
        gdb("continue")
    assert_passes(gdb.program)


@x86_only
@pytest.mark.parametrize("variant", ["read", "read threaded", "mmap2"])
def test_32_bit_calls_from_64_bit_code(launch, variant):
    gdb = launch("legacy_calls", variant)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@x86_only
@pytest.mark.parametrize("variant", ["blocking", "blocking threaded"])
def test_detaching_while_a_32_bit_call_blocks_on_a_guarded_page(attach, variant):
    gdb = attach("legacy_calls", variant)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    continue_until_waiting(gdb)
    assert "SIGINT" in gdb.interrupt()
    detach(gdb)


@x86_only
@pytest.mark.parametrize("run", [False, True], ids=["at-once", "after-a-watch"])
def test_socketcall_and_ipc_outlast_an_attach_and_a_detach(attach, run):
    gdb = attach("multiplexed", run=run, flags=["-static"], compiler=I386)
    if run:
        gdb(WATCH)
        assert functions_until_done(gdb) == ["touch"]
    detach(gdb)


def test_a_call_that_began_unseen_is_not_taken_for_an_earlier_one(launch):
    gdb = launch("restarted")
    assert "tick (" in gdb(WATCH, "break tick", "continue")
    assert gdb("delete 3", "continue", "continue").count("tick (") == 2
    assert "exited normally" in gdb("delete", WATCH, "continue")
    assert_passes(gdb.program)
