"""Signals, endings, steps, calls and system calls."""

import re
import signal

import pytest

from tests.rig.subject import send_signal
from tests.rig.tools import needs_catch_syscall

pytestmark = pytest.mark.board


@pytest.mark.parametrize(("status", "shown"), [(0, "normally"), (255, "with code 0377")])
def test_exit(debug, build, status, shown):
    assert f"exited {shown}" in debug(build("ending.c"), "exit", status)("continue")


def test_a_fault_and_death_by_it(debug, build):
    gdb = debug(build("ending.c"), "fault")
    assert "received signal SIGSEGV" in gdb("continue")
    assert gdb.number("$_siginfo._sifields._sigfault.si_addr") == 0x1234
    assert "terminated with signal SIGSEGV" in gdb("continue")


def test_death_by_sigkill(debug, build):
    assert "terminated with signal SIGKILL" in debug(build("ending.c"), "raise", 9)("continue")


def test_every_signal_is_named_and_delivered(debug, build):
    left_out = {signal.SIGKILL, signal.SIGSTOP, signal.SIGSTKFLT, signal.SIGTRAP, 32, 33}
    numbers = [number for number in range(1, 65) if number not in left_out]
    gdb = debug(build("handlers.c"), *numbers)
    gdb("handle all stop print pass", "handle SIGINT pass")
    for number in numbers:
        name = signal.Signals(number).name if number < 32 else f"SIG{number}"
        assert f"received signal {name}," in gdb("continue")
    assert "exited normally" in gdb("continue")
    gdb.server.expect(f"RESULT {len(numbers)} 64 77\n")


@pytest.mark.parametrize(
    ("commands", "result"),
    [
        (["handle SIGUSR1 nostop noprint pass"], "1 10 77"),
        (["handle SIGUSR1 nostop print pass"], "1 10 77"),
        (["handle SIGUSR1 nostop noprint nopass"], "0 0 0"),
        (["continue", "queue-signal 0"], "0 0 0"),
        (["continue", "queue-signal SIGUSR2"], "1 12 0"),
        (["continue", "set $_siginfo._sifields._rt.si_sigval.sival_int = 5"], "1 10 5"),
        (["continue", "stepi"], "1 10 77"),
        (["continue", "print armed()"], "1 10 77"),
    ],
    ids=["pass", "print", "nopass", "discard", "replace", "siginfo", "stepi", "call"],
)
def test_what_the_handler_sees(debug, build, commands, result):
    gdb = debug(build("handlers.c"), 10)
    assert "exited normally" in gdb(*commands, "continue")
    assert gdb.server.expect(r"RESULT (.*?)\n")[1] == result


def test_detaching_delivers_the_signal_in_hand(debug, build):
    gdb = debug(build("handlers.c"), 10)
    assert "SIGUSR1" in gdb("continue", "detach")
    assert gdb.server.expect(r"RESULT (.*?)\n")[1] == "1 10 77"


def test_the_programs_own_sigtrap(debug, build):
    gdb = debug(build("handlers.c"), 5)
    assert "received signal SIGTRAP" in gdb("continue")
    assert "exited normally" in gdb("signal SIGTRAP")
    assert gdb.server.expect(r"RESULT (.*?)\n")[1] == "1 5 77"


@pytest.mark.parametrize("command", ["next", "stepi"])
def test_a_signal_that_comes_between_a_breakpoint_and_its_step(debug, build, command):
    gdb = debug(build("handlers.c"))
    gdb("handle SIGUSR1 nostop noprint pass", "advance armed")
    before = gdb.number("$pc")
    send_signal(gdb.server.program_pid, signal.SIGUSR1)
    assert "exited" not in gdb(command)
    assert gdb.number("handled") == 1
    assert gdb.number("$pc") != before


def test_a_program_that_stops_itself(debug, build):
    gdb = debug(build("handlers.c"), int(signal.SIGSTOP))
    assert "received signal SIGSTOP" in gdb("continue")
    assert "exited normally" in gdb("signal 0")


def test_continue_gets_past_a_job_control_stop(debug, build):
    gdb = debug(build("handlers.c"), int(signal.SIGSTOP))
    for _ in ("its arrival", "its effect"):
        assert "received signal SIGSTOP" in gdb("continue")
    assert "exited normally" in gdb("continue")


@pytest.mark.smoke
def test_function_calls(debug, build):
    gdb = debug(build("calls.c"))
    before = gdb("info all-registers")
    assert gdb.value("sum(1, 2, 3, 4, 5, 6, 7, 8, 9)") == "45"
    assert gdb.value("scale(1.5, 3)") == "4.5"
    assert gdb.value("halve(5)") == "2.5"
    assert gdb.value("spread(4)") == "{first = 4, second = 5, third = 6}"
    assert gdb.value('measure("seven!!")') == "7"
    assert "SIGSEGV" in gdb("set unwindonsignal on", "print crash()")
    assert gdb("info all-registers") == before
    gdb("continue")
    gdb.server.expect("RESULT 312 4.5\n")


def test_finish_and_return(debug, build):
    gdb = debug(build("calls.c"), until="measure")
    assert "Value returned is $1 = 4" in gdb("finish")
    gdb("tbreak scale", "continue", "return 8.25", "continue")
    gdb.server.expect("RESULT 312 8.25\n")


@pytest.mark.parametrize("options", [[], ["--disable", "hardware"]], ids=["default", "traps"])
def test_stepping_by_line(debug, build, options):
    gdb = debug(build("calls.c"), until="long_line", options=options)
    assert "i < 3;" in gdb("next")
    assert gdb.number("spins") == 300
    assert "measure (" in gdb("step")
    gdb("finish", "next")
    assert gdb.number("spins") == 312


def test_a_watchpoint_ends_a_range_step(debug, build):
    gdb = debug(build("calls.c"), until="long_line")
    assert "Old value = 0\nNew value = 1\n" in gdb("watch spins", "next")


@needs_catch_syscall
def test_catching_one_system_call(debug, build):
    gdb = debug(build("counter.c"))
    assert "call to syscall write" in gdb("catch syscall write", "continue")
    assert "returned from syscall write" in gdb("continue")
    assert "exited normally" in gdb("continue")
    gdb.server.expect("RESULT 55\n")


@needs_catch_syscall
def test_catching_every_system_call(debug, build):
    gdb = debug(build("counter.c"))
    printed = gdb("catch syscall")
    while "exit_group" not in printed:
        stop = gdb("continue")
        assert "Catchpoint 2" in stop
        printed += stop
    entered = re.findall(r"call to syscall (\w+)", printed)
    assert re.findall(r"returned from syscall (\w+)", printed) == entered[:-1]
    assert "exited normally" in gdb("continue")


@needs_catch_syscall
def test_catching_a_system_call_in_later_threads(debug, build):
    gdb = debug(build("crew.c"))
    assert "exited normally" in gdb("catch syscall prctl", "ignore 2 100", "continue")
    assert "already hit 8 times" in gdb("info breakpoints")


@pytest.mark.parametrize("options", [[], ["--disable=hardware"]], ids=["trigger", "trap"])
def test_gdb_is_told_that_a_breakpoints_memory_has_gone(debug, build, options):
    gdb = debug(build("counter.c"), options=options)
    gdb("set breakpoint always-inserted on")
    gdb("set $page = ((long (*)(long, long, int, int, int, long)) mmap)(0, 4096, 5, 0x22, -1, 0)")
    gdb("break *$page")
    assert gdb.number("((int (*)(long, long)) munmap)($page, 4096)") == 0
    assert "Error removing breakpoint 2" in gdb("delete 2")
    assert "exited normally" in gdb("continue")
