"""A program with guarded pages behaves as it does undebugged."""

import pytest

from tests.points.helpers import (
    case,
    finish,
    functions_until_done,
    in_turn,
    modes,
    stops_until_done,
    undebugged,
)

PASS_SIGNALS = ["handle SIGUSR1 SIGSEGV nostop noprint pass"]
ROOT_AND_USER = ("default", "user")


@pytest.mark.parametrize(
    ("threads", "command", "mode"),
    in_turn([(t, c) for t in ("alone", "threaded") for c in ("watch", "rwatch")], ROOT_AND_USER),
)
def test_system_calls_go_as_they_do_undebugged(begin, threads, command):
    gdb = begin("syscalls", threads)
    gdb(f"{command} page.watched")
    assert functions_until_done(gdb) == ["touch"]
    expected = undebugged(gdb)
    assert len(expected) > 80
    assert finish(gdb) == expected


@pytest.mark.parametrize(("command", "mode"), in_turn(["watch", "rwatch"], ROOT_AND_USER))
def test_locks_in_a_guarded_page(begin, command):
    gdb = begin("locks")
    gdb(f"{command} page.watched")
    assert [stop.thread for stop in stops_until_done(gdb)] == [2, 3, 4] * 3
    assert finish(gdb) == ["9 90"]


@pytest.mark.parametrize(
    ("how", "command", "mode"),
    in_turn([(h, c) for h in ("exits", "stays") for c in ("watch", "rwatch")], ROOT_AND_USER),
)
def test_rseq_and_join_in_a_guarded_thread_block(begin, how, command):
    gdb = begin("thread_block", how)
    gdb(f"{command} -l *watched")
    assert functions_until_done(gdb) == ["touch"] * 3
    assert finish(gdb) == ["joined"]


SIGNAL_USES = ["stack", "altstack", "sigsuspend", "ppoll", "blocked", "blocked-thread", "ignored"]
SIGNAL_USES += ["in-segv-handler", "pending", "one-shot", "null", "barrier", "mprotect", "timer"]


@pytest.mark.parametrize(
    ("how", "command", "mode"),
    [
        *in_turn([(how, "watch -l *watched") for how in SIGNAL_USES], ROOT_AND_USER),
        *[case(how, "rwatch -l *watched") for how in ("stack", "altstack", "ppoll", "no-access")],
        *[
            case(how, command, mode=mode)
            for how in ("blocked-thread", "ignored", "sigsuspend")
            for command, mode in [
                ("watch -l watched->bytes[100]", "default"),
                ("watch -l watched->bytes[100]", "no-perf"),
                ("break touch", "no-hardware"),
                ("hbreak touch", "no-hardware"),
            ]
        ],
    ],
)
def test_signals_handlers_masks_and_mprotect(begin, how, command):
    gdb = begin("signals", how, setup=PASS_SIGNALS)
    gdb(command)
    assert functions_until_done(gdb) == ["touch"] * 2
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.parametrize(
    ("command", "stops", "mode"),
    [("watch -l *watched", 2, "default"), ("break meddle if handled < 0", 0, "traps-only")],
)
def test_no_thread_meets_a_handler_that_another_has_just_reset(begin, command, stops):
    gdb = begin("signals", "racing", setup=PASS_SIGNALS)
    gdb(command)
    assert functions_until_done(gdb) == ["touch"] * stops
    assert finish(gdb) == ["30 2"]


@modes("default")
def test_the_programs_own_sigtrap_handler(begin):
    gdb = begin("signals", "in-trap-handler")
    gdb("watch -l *watched")
    assert "received signal SIGTRAP" in gdb("continue")
    assert "New value" in gdb("signal SIGTRAP")
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["1 2"]


@pytest.mark.parametrize(("command", "mode"), in_turn(["watch", "awatch"], ROOT_AND_USER))
def test_a_real_fault_in_a_watched_page_is_reported(begin, command):
    gdb = begin("signals", "crash")
    gdb(f"{command} -l *watched")
    assert "received signal SIGSEGV" in gdb("continue")
    assert gdb.value("$_siginfo._sifields._sigfault.si_addr == &page.beside") == "1"
    assert gdb.value("page.beside") == "0"
    assert "terminated with signal SIGSEGV" in gdb("continue")


REMAPPINGS = ["mmap", "munmap", "mremap", "madvise", "brk", "shared", "stack-growth", "stack-size"]


@pytest.mark.parametrize(("how", "mode"), in_turn(REMAPPINGS, ROOT_AND_USER))
def test_a_guard_follows_the_programs_mappings(begin, how):
    gdb = begin("memory", how)
    gdb("watch -l *watched")
    # gdb also stops when the value becomes unreadable, and readable again.
    stops = [stop for stop in stops_until_done(gdb) if "<unreadable>" not in stop.text]
    assert [stop.function for stop in stops] == ["touch"]
    assert finish(gdb) == ["1"]


@pytest.mark.parametrize(
    ("how", "mode"),
    [
        case(how, mode=mode)
        for how in ("fork", "threaded-fork", "vfork", "system")
        for mode in ("no-hardware", "user")
    ],
)
def test_children_inherit_no_guard(begin, how):
    gdb = begin("children", how)
    gdb("watch page.watched", "hbreak shared_function")
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["7 2"]


@modes("default")
def test_a_followed_child_is_watched_and_its_parent_is_left_clean(begin):
    gdb = begin("children", "followed")
    gdb("set follow-fork-mode child", "watch page.watched")
    assert "touch (" in gdb("continue").partition("New value")[2]
    assert "exited with code 07" in gdb("continue")
    gdb.server.expect("RESULT 7 2")


@modes("default", "no-hardware")
def test_a_watch_outlasts_exec(begin):
    gdb = begin("children", "exec")
    gdb("watch page.watched")
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["255 2"]


@modes("default", "no-hardware", "user")
def test_detaching_leaves_no_guard(begin):
    gdb = begin("children", "none")
    gdb("awatch page.watched", "hbreak shared_function")
    assert "touch (" in gdb("continue")
    assert "detached" in gdb("detach")
    gdb.server.expect("RESULT 255 2")


@pytest.mark.parametrize(
    ("passed", "mode"),
    [case("SIGUSR1"), *[case(s, mode="no-hardware") for s in ("SIGUSR1", "SIGUSR1 SIGSEGV")]],
)
def test_inferior_calls_from_a_stop_on_a_guarded_stack(begin, passed):
    """gdb turns watchpoints off for a call, so their guards must go and come back."""
    gdb = begin("signals", "stack", setup=[f"handle {passed} nostop noprint pass"])
    gdb("watch -l *watched", "watch page.large", "hbreak unprotect")
    assert "touch (" in gdb("continue")
    assert gdb.value("blocks(10)") == "1"
    assert gdb.value("(long) time(&page.rest[4]) == *(long *) &page.rest[4]") == "1"
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["1 2"]


@modes("default", "no-hardware", "user")
def test_non_stop_guards_come_and_go_while_a_thread_runs(begin):
    gdb = begin("spinner", setup=["set non-stop on"])
    for _ in range(5):
        gdb("awatch page.watched", "stepi", "delete $bpnum")
    gdb("watch page.watched")
    assert int(gdb.value("bump(0)")) > 0
    gdb.send("set var go = 1\n")
    gdb.expect(r"Thread 2 .*? hit Hardware watchpoint.*?touch \(.*?\n\d+\t.*?\n")
    gdb.send("delete\ncontinue -a\n")
    gdb.expect("exited normally")
    gdb.server.expect("RESULT 1")


@pytest.mark.parametrize(
    ("how", "mode"), in_turn(["restarted", "interrupted", "cancelled"], ROOT_AND_USER)
)
def test_signals_reach_a_call_that_blocks_on_a_guarded_page(begin, how):
    gdb = begin("sleeper", how, setup=[*PASS_SIGNALS, "handle SIG32 nostop noprint pass"])
    gdb("watch page.watched")
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["joined"]


@pytest.mark.parametrize(("how", "mode"), in_turn(["nanosleep", "poll"], ROOT_AND_USER))
def test_stops_do_not_start_a_timeout_afresh(begin, how):
    """The program stops every 20 ms until a wait of 200 ms is over."""
    gdb = begin("sleeper", how)
    gdb("rwatch page.watched")
    assert {stop.function for stop in stops_until_done(gdb, limit=50)} == {"touch"}
    assert finish(gdb) == ["joined"]


@modes("default")
def test_detaching_while_a_call_blocks_on_a_guarded_page(begin):
    gdb = begin("sleeper", "restarted")
    assert "New value" in gdb("watch page.watched", "continue")
    gdb("detach")
    gdb.server.expect("RESULT joined")


UNUSUAL = ["lazy-binding", "large-fill", "overflow", "coroutine", "clone-vm"]
UNUSUAL += ["sandboxed", "sandboxed-later", "push-flags", "executable-stack"]


@pytest.mark.parametrize(("how", "mode"), in_turn(UNUSUAL, ROOT_AND_USER))
def test_unusual_programs(begin, how):
    flags = ["-Wl,-z,lazy"] * (how == "lazy-binding")
    gdb = begin("unusual", how, flags=flags, setup=PASS_SIGNALS)
    gdb("watch -l *watched")
    assert functions_until_done(gdb) == ["touch"]
    assert finish(gdb) == ["1"]


def test_a_call_keeps_its_data_if_the_watch_goes_while_it_waits_at_its_entry(debug, build):
    gdb = debug(build("held_read.c"))
    assert "SIGBUS" in gdb("watch data.watched", "continue")
    gdb("set scheduler-locking on", "thread 1", "set var go = 1", "tcatch syscall read", "continue")
    # The handler's entry runs alone, so the reader is made ready for its call, but is not resumed.
    gdb("set scheduler-locking off", "thread 2", "stepi", "delete", "continue")
    gdb.server.expect("RESULT 5 'hello'")
