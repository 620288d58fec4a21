"""Breakpoints in code that changes, checks itself or cannot be written."""

import re
from pathlib import Path

import pytest

from tests.points.helpers import (
    case,
    finish,
    functions_until_done,
    in_turn,
    insert,
    modes,
    point_row,
    stops_until_done,
    undebugged,
)

SLOTS = 8
REWRITES = ["same", "writable", "bytewise", "thread", "mprotect", "mmap", "mmap-file", "munmap"]
REWRITES += ["mremap", "madvise", "proc-mem", "vm-writev", "read", "dual", "private-file"]


def break_in_slots(gdb, command="break", count=SLOTS):
    return [[insert(gdb, f"{command} *code + {32 * slot}")] for slot in range(count)]


def numbers_until_done(gdb):
    return [stop.numbers for stop in stops_until_done(gdb)]


@pytest.mark.parametrize(
    ("how", "mode"),
    [
        *in_turn(REWRITES),
        pytest.param("writable", "default", marks=[pytest.mark.board, pytest.mark.smoke]),
        case("mprotect", mode="default"),
        case("dual", mode="no-hardware"),
    ],
)
def test_breakpoints_outlast_rewriting_and_leave_no_stale_byte(begin, how):
    gdb = begin("rewrite", how, flags=["-O2"])
    numbers = break_in_slots(gdb)
    assert numbers_until_done(gdb) == numbers * 2
    assert finish(gdb) == ["8 8 8" if how == "same" else "8 0 8"]


@pytest.mark.parametrize(("how", "mode"), in_turn(["writable", "mprotect", "munmap"]))
def test_rewriting_is_seen_when_gdb_never_takes_the_breakpoints_out(begin, how):
    gdb = begin("rewrite", how, flags=["-O2"], setup=["set breakpoint always-inserted on"])
    numbers = break_in_slots(gdb)
    assert numbers_until_done(gdb) == numbers * 2
    assert gdb.value("*(char (*)[256]) code") == gdb.value("image")
    assert finish(gdb) == ["8 0 8"]


@pytest.mark.parametrize(("how", "mode"), in_turn(["writable", "mmap", "mprotect", "dual"]))
def test_hbreak_beyond_the_hardware(begin, how):
    gdb = begin("rewrite", how, flags=["-O2"])
    numbers = break_in_slots(gdb, "hbreak")
    assert numbers_until_done(gdb) == numbers * 2
    assert finish(gdb) == ["8 0 8"]


@pytest.mark.parametrize("mode", ["no-rewrites"])
def test_without_following_rewrites_there_is_no_guard_and_still_no_stale_byte(begin):
    gdb = begin("rewrite", "writable", flags=["-O2"])
    numbers = break_in_slots(gdb)
    assert numbers_until_done(gdb)[:SLOTS] == numbers
    maps = Path(f"/proc/{gdb.server.program_pid}/maps").read_text()
    assert re.search(rf"^{int(gdb.value('(long) code')):x}-\w+ rwxp", maps, re.MULTILINE)
    assert finish(gdb) == ["8 0 8"]


def break_in_checked_code(begin, command):
    gdb = begin("checksum", until="main")
    gdb("delete", *(f"{command} f{index}" for index in range(4)))
    return gdb


@pytest.mark.parametrize(
    ("command", "mode"),
    [
        *[("break", mode) for mode in ("default", "no-perf", "user")],
        case("hbreak", mode="no-hardware"),
    ],
)
def test_four_breakpoints_leave_the_code_untouched(begin, command):
    gdb = break_in_checked_code(begin, command)
    for index in range(4):
        assert f", f{index} (" in gdb("continue")
    assert "exited normally" in gdb("continue")
    assert gdb.server.expect(r"RESULT (.*?)\r?\n")[1] == undebugged(gdb)[0]


@pytest.mark.parametrize("mode", ["default", "no-perf"])
def test_next_takes_no_trigger_from_the_users_breakpoints(begin):
    gdb = break_in_checked_code(begin, "break")
    assert "int value" in gdb("next")
    assert ", f0 (" in gdb("next")
    assert finish(gdb) == undebugged(gdb)


@modes()
def test_breakpoints_in_a_read_only_shared_mapping(begin):
    gdb = begin("shared_code", flags=["-O2"])
    numbers = break_in_slots(gdb)
    for (number,) in numbers:
        assert f"Breakpoint {number}, " in gdb("continue")
    assert "exited normally" in gdb("continue")
    gdb.server.expect("RESULT 8")


@modes("no-hardware")
def test_next_and_finish_in_a_page_that_hbreak_guards(begin):
    gdb = begin("checksum", until="main")
    gdb("delete", "hbreak f0", "hbreak f2", "continue")
    assert "Value returned is $1 = 2" in gdb("finish")
    assert ", f2 (x=6)" in gdb("next")
    assert point_row(gdb, "$pc").mechanism == "guard"
    assert finish(gdb) == undebugged(gdb)


@pytest.mark.parametrize(
    ("command", "mode"),
    [
        case(command, mode=mode)
        for command in ("break", "hbreak")
        for mode in ("default", "no-hardware")
    ],
)
def test_no_racing_thread_gets_past_a_breakpoint(begin, command):
    gdb = begin("race", until="main")
    gdb(f"{command} passed")
    assert functions_until_done(gdb) == ["passed"] * 40
    assert finish(gdb) == ["10 10"]
