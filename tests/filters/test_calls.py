"""Once calls are frequent, only those that matter are stopped, and none of those is missed."""

import re

import pytest

from tests.filters.conftest import BUSY, FLAGS
from tests.harm.helpers import READ_WATCH, WATCH, mappings, notices, on_boards, run_to_end
from tests.points.helpers import finish, stops_of, stops_until_done
from tests.rig.machine import THERE
from tests.rig.tools import x86_only

WATCH_WORD = "watch -l *(long *) &watched->bytes[96]"
TRAPS = ("--disable", "hardware")


def assert_stops_once_in_cause(gdb):
    assert "New value" in gdb("continue")
    assert " cause (" in gdb("backtrace") or " main (" in gdb("backtrace")
    gdb.filtered()
    assert stops_until_done(gdb) == []
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        on_boards(WATCH_WORD, ()),
        on_boards(WATCH, ()),
        (READ_WATCH, ()),
        (WATCH_WORD, ("--disable", "perf")),
        ("break *touch", TRAPS),
    ],
)
def test_everyday_calls_are_not_stopped(busy, command, options):
    gdb = busy("everyday", options)
    gdb(command)
    assert stops_until_done(gdb) == []
    assert 0 < stops_of(gdb) < 1000, "the program has made 46,000 calls"
    run_to_end(gdb)


@pytest.mark.parametrize("variant", ["everyday longjmp", "never-returns"])
def test_a_handler_that_does_not_return_does_not_keep_calls_followed(busy, variant):
    gdb = busy(variant, setup=["handle SIGUSR1 nostop noprint"])
    gdb(WATCH_WORD)
    assert stops_until_done(gdb) == []
    assert stops_of(gdb) < 3000


@pytest.mark.board
def test_a_call_that_is_the_target_of_a_branch_is_filtered_too(busy):
    gdb = busy("by-branch all-code")
    gdb(WATCH_WORD, "continue")
    assert stops_of(gdb) < 20_000, "the program has made 30,000 calls there"


@pytest.mark.parametrize("command", [WATCH_WORD, WATCH], ids=["trigger", "guard"])
@pytest.mark.parametrize(
    "variant",
    [
        *map(on_boards, ("read", "syscall", "recvmsg", "restarted", "no-table")),
        *("readv", "recvmmsg", "stdio", "own", "no-room", "read threaded", "restarted threaded"),
        on_boards("generated"),
        "generated busy-again",
        on_boards("by-branch all-code"),
        *(f"{each} all-code" for each in ("own", "no-room", "no-table", "generated")),
        *(pytest.param(each, marks=x86_only) for each in ("int80", "int80 all-code")),
    ],
)
def test_a_write_by_the_kernel_is_seen_wherever_the_call_is_made(busy, variant, command):
    gdb = busy(variant)
    gdb(command)
    assert_stops_once_in_cause(gdb)


@pytest.mark.board
@pytest.mark.parametrize("command", [WATCH_WORD, WATCH], ids=["trigger", "guard"])
def test_a_call_that_is_written_into_executable_memory_is_seen(busy, command):
    gdb = busy("generated writable")
    gdb(command)
    assert_stops_once_in_cause(gdb)


@pytest.mark.board
@pytest.mark.parametrize(
    ("variant", "command"),
    [("in-handler", WATCH), ("in-handler", WATCH_WORD), ("in-handler frame", "awatch -l *watched")],
)
def test_a_handler_that_began_before_the_watch_returns_into_its_call(busy, variant, command):
    gdb = busy(variant)
    gdb(command)
    assert len(stops_until_done(gdb)) == 1
    gdb.filtered()
    run_to_end(gdb)


@pytest.mark.skipif(bool(THERE), reason="the environment does not reach a board")
@pytest.mark.parametrize("variant", ["library", "library busy-again"])
def test_a_call_in_a_new_library_is_seen(busy, build, monkeypatch, variant):
    monkeypatch.setenv("LIBRARY", str(build("filters/busy.c", "-shared", "-fPIC", "-Ddone=over")))
    gdb = busy(variant)
    gdb(WATCH_WORD)
    assert_stops_once_in_cause(gdb)


def instructions_of(gdb, function):
    """Their addresses, up to the one after the call."""
    lines = re.findall(r"(0x\w+) <.*>:\s*(\w+)", gdb(f"x/4i {function}"))
    call = next(n for n, (_, name) in enumerate(lines) if name in ("syscall", "svc", "ecall"))
    return [int(address, 16) for address, _ in lines[: call + 2]]


@pytest.mark.parametrize("options", [(), TRAPS], ids=["trigger", "trap"])
@pytest.mark.parametrize("index", [0, -3, -2], ids=["first", "last", "on-the-call"])
def test_a_breakpoint_in_the_way_of_a_filter_is_hit(busy, options, index):
    gdb = busy("own all-code", options)
    gdb(WATCH, "tbreak send_word", "continue")
    gdb.filtered()
    address = instructions_of(gdb, "read_plainly")[index]
    gdb(f"break *{address}", "continue")
    assert gdb.number("$pc") == address
    assert_stops_once_in_cause(gdb)


@pytest.mark.parametrize("options", [(), TRAPS], ids=["trigger", "trap"])
def test_a_false_condition_in_the_way_of_a_filter_hides_no_call(busy, options):
    gdb = busy("own all-code", options)
    gdb(WATCH, "break *read_plainly if never")
    assert_stops_once_in_cause(gdb)


@pytest.mark.board
@pytest.mark.parametrize(
    ("variant", "function"),
    [("own all-code", "read_plainly"), ("no-room all-code", "read_without_room")],
)
def test_stepping_through_a_filter_shows_the_programs_own_code(busy, variant, function):
    gdb = busy(variant)
    addresses = instructions_of(gdb, function)
    gdb(WATCH, "tbreak send_word", "continue", "finish")
    gdb.filtered()
    assert instructions_of(gdb, function) == addresses
    while gdb.number("$pc") != addresses[0]:
        gdb("stepi")
    for address in addresses[1:-1]:
        gdb("stepi")
        assert gdb.number("$pc") == address
    assert "New value" in gdb("stepi")
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        on_boards("masks", ()),
        ("masks writable", ()),
        ("masks writable", TRAPS),
        on_boards("transfer pipe", ()),
        ("transfer pipe", ("--disable", "filters,hardware")),
        ("transfer writev", ()),
        ("transfer waitall", ()),
        ("transfer waitall recvmsg", ()),
        ("transfer sendfile", ()),
        ("transfer timeout", ()),
        on_boards("cancel", ()),
        on_boards("children", ()),
        ("maps", ()),
    ],
)
def test_the_program_notices_nothing(busy, variant, options):
    gdb = busy(variant, options, setup=["handle SIGUSR1 SIG32 nostop noprint"])
    gdb(WATCH, "break pass_by if never")
    assert len(stops_until_done(gdb)) == 1
    run_to_end(gdb)


def test_a_write_by_another_process_is_found_before_a_breakpoint(busy):
    gdb = busy("shared")
    assert notices(gdb(WATCH_WORD, "continue"), "another process")
    assert finish(gdb) == ["ok"]


def test_a_write_by_another_process_is_found_while_the_program_runs_on(launch):
    gdb = launch(BUSY, "shared", flags=FLAGS)
    gdb('call (void) strcat(variant, "for-ever ")', WATCH_WORD)
    text = gdb("continue")
    assert "New value" in text
    assert notices(text, "another process")


@pytest.mark.board
@pytest.mark.parametrize("variant", ["read", "generated writable"])
def test_a_detach_leaves_the_code_and_the_mappings_as_they_were(attach, variant):
    gdb = attach(BUSY, variant, flags=FLAGS, options=["--debug=points"])
    before = {each for each, rights in mappings(gdb.program_pid).items() if rights[1] == "-"}
    gdb(WATCH)
    assert len(stops_until_done(gdb)) == 1
    gdb.server.expect(r"\d+ filters took")
    assert "detached" in gdb("detach")
    gdb.program.expect(r"WAITING \d+\n")
    after = mappings(gdb.program_pid)
    assert {each for each, rights in after.items() if rights[1] == "-"} == before
    assert changed_code(gdb.program_pid) == []
    gdb.program.send("\n")
    gdb.program.expect("RESULT ok")


def changed_code(pid):
    """The files whose code differs in memory. A board's cannot be read from here."""
    if THERE:
        return []
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        rows = re.findall(r"^(\w+)-(\w+) r-xp (\w+) .* (/.*)$", maps.read(), re.M)
        return [row[3] for row in rows if differs(memory, *row)]


def differs(memory, start, end, offset, path):
    with open(path, "rb") as file:
        file.seek(int(offset, 16))
        content = file.read(int(end, 16) - int(start, 16))
    memory.seek(int(start, 16))
    return memory.read(len(content)) != content
