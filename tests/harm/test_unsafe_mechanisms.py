"""Where a guard or a pad is unsafe, the point is served in another way and the program lives."""

import pytest

from tests.harm.helpers import (
    NO_HARDWARE,
    READ_WATCH,
    WATCH,
    assert_passes,
    continue_until_waiting,
    detach,
    notices,
    on_boards,
    run_to_end,
    without,
)
from tests.points.helpers import functions_until_done
from tests.rig.tools import x86_only

before_and_after = pytest.mark.parametrize("when", ["before", "afterwards"])
NO_ADMIN = without("sys_admin")
# A pad needs memory, so this makes trapline want to call mmap.
CONDITION = "break pass_by if never"


@before_and_after
@pytest.mark.parametrize(
    ("fact", "command"),
    [
        ("mdwe", "hbreak touch"),
        ("mdwe rwx", READ_WATCH),
        ("seal-data", WATCH),
        ("seal-code", "hbreak touch"),
        ("implies-exec", "hbreak touch"),
        ("implies-exec", WATCH),
    ],
)
def test_rights_that_could_not_be_given_back(launch, fact, command, when):
    gdb = launch("restricted", f"{fact} {when}", options=NO_HARDWARE)
    gdb(command)
    assert functions_until_done(gdb) == ["touch"] * 2
    assert notices(gdb.output, "stepped")
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("variant", "command"),
    [
        ("mdwe rwx before", WATCH),
        ("mdwe rwx afterwards", WATCH),
        ("dispatch before", WATCH),
        ("dispatch afterwards", WATCH),
        ("dispatch afterwards", READ_WATCH),
        on_boards("data-limit before", WATCH),
        ("data-limit afterwards", WATCH),
        ("data-limit hard before", WATCH),
        ("data-limit hard afterwards", WATCH),
    ],
)
def test_calls_of_ours_that_would_fail_or_raise_a_signal(launch, variant, command):
    gdb = launch("restricted", variant)
    gdb(command)
    assert functions_until_done(gdb) == ["touch"] * 2
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("variant", "privileged"),
    [
        ("kill mprotect before", False),
        ("kill mprotect afterwards", False),
        ("trap mprotect afterwards", False),
        ("errno mprotect before", False),
        ("errno mprotect afterwards", False),
        ("lie mprotect before", False),
        ("kill mmap before", False),
        ("trap mmap before", False),
        ("errno mmap afterwards", False),
        ("kill rt_sigaction afterwards", False),
        ("trap rt_sigaction before", False),
        ("errno rt_sigaction before", False),
        ("kill mprotect afterwards", True),
        ("trap mmap before", True),
        ("errno rt_sigaction afterwards", True),
    ],
)
def test_seccomp_filters(launch, variant, privileged):
    prefix = [] if privileged else NO_ADMIN
    gdb = launch("restricted", f"seccomp {variant}", options=NO_HARDWARE, prefix=prefix)
    gdb(WATCH, CONDITION)
    assert functions_until_done(gdb) == ["touch"] * 2
    if "mprotect" in variant and not privileged:
        assert notices(gdb.output, "stepped")
    run_to_end(gdb)


@pytest.mark.parametrize("prefix", [[], NO_ADMIN], ids=["as-is", "no-admin"])
@pytest.mark.parametrize(
    "variant",
    [
        "worker seccomp kill mprotect",
        "wrapper",
        "one-thread seccomp kill mprotect",
        "one-thread seccomp kill mprotect afterwards",
    ],
)
def test_seccomp_filters_in_an_attached_process(attach, variant, prefix):
    gdb = attach("restricted", variant, prefix=prefix, flags=["-no-pie"])
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"] * 2
    detach(gdb)


def test_a_filter_in_the_only_thread_that_is_awake(launch):
    gdb = launch("restricted", "filtered-thread", prefix=NO_ADMIN)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


def test_a_filter_in_the_only_thread_that_is_awake_in_non_stop_mode(launch):
    gdb = launch("restricted", "filtered-thread", prefix=NO_ADMIN, setup=["set non-stop on"])
    gdb("delete", WATCH)
    gdb.send("continue\n")
    gdb.expect(r"Thread 2 .*? hit Hardware watchpoint.*?touch \(.*?\n\d+\t.*?\n")
    gdb.send("delete\ncontinue -a\n")
    gdb.expect("exited normally")
    assert_passes(gdb.program)


def test_an_untraced_process_in_the_same_memory_meets_no_guard(attach):
    gdb = attach("restricted", "shared-memory")
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    assert notices(gdb.output, "stepped")
    detach(gdb)


@pytest.mark.parametrize("variant", ["worker", "worker afterwards", "poller"])
def test_detaching_when_only_a_thread_of_io_uring_is_outside_a_call(attach, variant):
    gdb = attach("ring_workers", variant)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    continue_until_waiting(gdb)
    assert "SIGINT" in gdb.interrupt()
    detach(gdb)


def test_a_guard_that_is_set_straight_after_attaching_to_a_user_of_io_uring(attach):
    gdb = attach("ring_workers", "worker", run=False)
    gdb(WATCH, "break done")
    gdb.program.send("\n")
    assert functions_until_done(gdb) == ["touch"]
    detach(gdb)


@x86_only
@pytest.mark.parametrize(
    "options",
    [(), NO_HARDWARE, (*NO_HARDWARE, "--disable", "pads")],
    ids=["when-hot", "at-once", "traps-only"],
)
def test_a_false_condition_in_a_restartable_sequence(launch, options):
    gdb = launch("sequences", "condition", options=options, flags=["-O1"])
    gdb("break *in_sequence if never")
    assert functions_until_done(gdb) == []
    run_to_end(gdb)


@x86_only
@pytest.mark.parametrize("variant", ["counter", "thread-local"])
def test_a_guard_on_what_a_restartable_sequence_uses(launch, variant):
    gdb = launch("sequences", variant, flags=["-O1"])
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)
