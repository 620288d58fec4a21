import re
import shutil
import subprocess

import pytest

from tests.rig.inquiry import ask, trapline
from tests.rig.machine import CPU
from tests.rig.processes import Gdb
from tests.rig.tools import needs_gcore

board = pytest.mark.board


def check_the_crash(gdb):
    assert "SIGSEGV" in gdb.server.output
    assert "SIGSEGV" in gdb("info program")
    assert re.search(r"#0 .*fall \(nowhere=0x10, ratio=2.5\).*\n#1 .*crasher", gdb("backtrace"))
    assert gdb.number("$_siginfo._sifields._sigfault.si_addr") == 0x10
    assert "on the heap" in gdb.value("message")
    assert "filed" in gdb.value("&motto[8192]")  # in no core
    assert "Cannot access memory" in gdb.value("*(char *)8")
    assert len(gdb.threads()) == 2
    assert sorted(re.findall(r"= (\d+)", gdb("thread apply all -q print mine"))) == ["100", "7"]


@board
def test_a_core_from_the_kernel(examine, kernel_core):
    gdb = examine(kernel_core)
    check_the_crash(gdb)
    assert "libc.so" in gdb("info sharedlibrary")
    assert re.search(r"\[heap\].*libc.*\[stack\]", gdb("info proc mappings"), re.S)
    assert "main" in gdb("thread 2", "backtrace")


@board
@needs_gcore
def test_a_core_from_gcore(debug, build, examine, tmp_path):
    live = debug(build("crash.c"))
    assert "SIGSEGV" in live("continue")
    registers = live("info registers")
    assert "Saved" in live(f"gcore {tmp_path}/saved")
    gdb = examine(tmp_path / "saved")
    check_the_crash(gdb)
    assert gdb("info registers").splitlines()[:18] == registers.splitlines()[:18]


def test_a_static_program(dump, build, examine):
    check_the_crash(examine(dump(build("crash.c", "-static"))))


@pytest.mark.skipif(CPU != "x86_64", reason="only x86-64 has a 32-bit mode")
def test_a_32_bit_program(dump, build, examine):
    gdb = examine(dump(build("crash_i386.c", "-m32", "-nostdlib", "-static", "-fno-pie")))
    assert "fall (nowhere=0x10)" in gdb("frame")
    assert gdb.number("$eax") + gdb.number("$edx") == 0x10 + gdb.number("answer")
    assert gdb.number("$_siginfo._sifields._sigfault.si_addr") == 0x10


@board
def test_registers_are_those_that_gdb_reads_from_the_file(examine, kernel_core, build, own):
    def registers(gdb):
        return dict(re.findall(r"^(\w+) +(\S+)", gdb("info registers", "info float"), re.M))

    ours, theirs = (
        registers(examine(kernel_core)),
        registers(own(Gdb(build("crash.c"), kernel_core))),
    )
    shared = list(filter(ours.__contains__, theirs))[:24]
    assert len(shared) == 24 and all(ours[name] == theirs[name] for name in shared)


@board
def test_changes_are_refused_with_the_reason(examine, kernel_core, tmp_path):
    gdb = examine(kernel_core)
    for command in ("break main\ncontinue", "stepi", "set $sp = 0"):
        assert "core file, which is read-only" in gdb(*command.split("\n"))
    assert re.search("Cannot access memory|read-only", gdb("set var held = 5"))
    assert "Read-only" in gdb(f"remote delete {kernel_core}")
    assert "core file" in gdb("monitor perf start")
    assert gdb.number("held") == 1 and "crasher" in gdb("backtrace")
    gdb("detach")
    gdb.server.finish()
    assert gdb.server.status == 0


def test_a_second_client_in_non_stop_mode(examine, raw, kernel_core):
    first = examine(kernel_core)
    first("disconnect")
    second = raw(first.server)
    assert second("QNonStop:1") == second("vCont;t") == "OK"
    assert [second(packet)[:3] for packet in ("?", "vStopped", "vStopped")] == ["T0b", "T00", "OK"]


@board
def test_the_owner_of_a_mutex(kernel_core):
    crasher, waiter = ask("threads", "--core", kernel_core)["threads"]
    assert crasher["syscall"] is None
    assert waiter["wait"]["owner"] == crasher["tid"]


@board
@needs_gcore
def test_monitor_threads(debug, build, tmp_path):
    debug(build("waiters.c"), until="ready")(f"gcore {tmp_path}/saved")
    answer = ask("threads", "--core", tmp_path / "saved")
    assert len(answer["deadlocks"]) == 1
    assert {"futex", "clock_nanosleep", None} <= {each["syscall"] for each in answer["threads"]}


def test_a_program_that_has_moved_or_been_rebuilt(dump, build, examine, tmp_path):
    program = shutil.copy(build("crash.c"), tmp_path / "the program")
    core = dump(program)
    moved = program.rename(tmp_path / "moved")
    assert re.search("No such file.*as PROG", trapline("--monitor=threads", "--core", core).stderr)
    check_the_crash(examine(core, moved))

    subprocess.run(["strip", moved], check=True)
    assert trapline("--monitor=threads", "--core", core, moved).returncode == 0

    shutil.copy(build("crash.c", "-O1"), program)
    gdb = examine(core)
    assert "not the build that the process ran" in gdb.server.output
    done = trapline("--core", core, "-", program)
    assert done.returncode == 1 and "not the build" in done.stderr
