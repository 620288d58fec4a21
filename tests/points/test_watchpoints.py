"""Watchpoints of any size, place and number, and the kernel's writes."""

import re
from collections import Counter

import pytest

from tests.points.helpers import (
    case,
    finish,
    functions_until_done,
    in_turn,
    insert,
    modes,
    stops_until_done,
    undebugged,
)

ACCESSES = {
    "watch": ["write_first", "write_last"],
    "rwatch": ["read_inside"],
    "awatch": ["write_first", "read_inside", "write_last"],
}
# Offsets from a page's start and lengths: aligned, odd, across two pages, and large.
RANGES = [(64, 8), (61, 1), (67, 13), (4093, 6), (100, 300), (3000, 5000), (33, 3)]
PLACES = [
    (command, place) for place in ("global", "heap", "stack", "local") for command in ACCESSES
]
ROWS = [(*place, *RANGES[index % len(RANGES)]) for index, place in enumerate(PLACES * 2)]


@pytest.mark.parametrize(("command", "place", "offset", "length", "mode"), in_turn(ROWS))
def test_each_access_stops_in_the_thread_that_made_it(begin, command, place, offset, length):
    gdb = begin("storage", place)
    gdb(f"set var offset = {offset}", f"set var length = {length}")
    gdb(f"{command} -l *(char (*)[{length}]) (base + offset)")
    stops = [(stop.thread, stop.function) for stop in stops_until_done(gdb)]
    assert stops == [(thread, name) for thread in (1, 2, 3) for name in ACCESSES[command]]
    assert finish(gdb) == ["3 3"]


@pytest.mark.parametrize(
    "mode", [pytest.param("default", marks=[pytest.mark.board, pytest.mark.smoke]), "user"]
)
def test_many_watchpoints(begin):
    gdb = begin("words", until="main")
    numbers = [[insert(gdb, f"watch words[{index}]")] for index in range(0, 64, 3)]
    assert [stop.numbers for stop in stops_until_done(gdb)] == numbers
    assert finish(gdb) == ["64"]


@pytest.mark.parametrize(
    ("others", "mode"),
    [case(0), case(0, mode="no-perf"), case(0, mode="no-hardware"), case(3), case(3, mode="user")],
)
def test_one_store_hits_two_watchpoints(begin, others):
    """With three others, one half has a trigger and the other a guard."""
    gdb = begin("words", until="main")
    gdb(*(f"watch huge.words[{index}]" for index in range(others)))
    numbers = [insert(gdb, f"watch pair.halves[{index}]") for index in (0, 1)]
    stops = stops_until_done(gdb)
    assert sorted(number for stop in stops for number in stop.numbers) == numbers
    assert {stop.function for stop in stops} == {"store_both"}


@pytest.mark.board
def test_a_watch_above_64_kib_warns_once_and_works(begin):
    gdb = begin("words", until="main")
    gdb("set max-value-size unlimited", "watch huge")
    assert functions_until_done(gdb) == ["store_huge"]
    assert finish(gdb) == ["64"]
    assert gdb.server.output.count("set max-value-size unlimited") == 1


@pytest.mark.board
def test_a_watch_of_64_kib_needs_no_warning(begin):
    gdb = begin("words", until="main")
    gdb("watch -l *(long (*)[8192]) &huge.words[12500 - 8192]")
    assert functions_until_done(gdb) == ["store_huge"]
    assert finish(gdb) == ["64"]
    assert "max-value-size" not in gdb.server.output


@modes()
def test_no_write_of_racing_threads_is_missed_or_misplaced(begin):
    gdb = begin("race", until="main")
    numbers = [insert(gdb, f"watch page.words[{index}]") for index in range(4)]
    stops = stops_until_done(gdb)
    writers = [int(re.search(r"work \(number=(\w+)", stop.text)[1], 0) for stop in stops]
    assert [stop.numbers for stop in stops] == [[numbers[writer]] for writer in writers]
    assert Counter(writers) == dict.fromkeys(range(4), 10)
    assert finish(gdb) == ["10 10"]


CALLS = ["read", "readv", "recvmsg", "recv", "recvmmsg", "ioctl", "getcwd", "pipe", "wait"]


@pytest.mark.parametrize(
    ("threads", "command", "mode"),
    [
        *in_turn([("alone", "watch target.word")] * 5),
        *in_turn([("threaded", "watch target.word")] * 3),
        case("threaded", "watch target.bytes", mode="user"),
        case("threaded", "awatch target.bytes"),
        case("alone", "watch target.bytes", mode="no-kernel-writes"),
    ],
)
def test_a_write_by_the_kernel_stops_where_the_call_returns(begin, threads, command):
    gdb = begin("kernel_writes", threads)
    gdb(command, "display call")
    stops = stops_until_done(gdb)
    calls = [re.search(r'call = \S+ "(\w+)"', stop.text)[1] for stop in stops]
    # libc's getcwd looks at what the kernel wrote.
    assert (list(dict.fromkeys(calls)) if "awatch" in command else calls) == CALLS
    assert "main" not in {stop.function for stop in stops}
    assert finish(gdb) == ["77"]


@pytest.mark.parametrize("watched", ["mapped->bytes[0]", "*mapped"])
def test_a_write_to_a_mapped_file_stops_where_the_call_returns(begin, watched):
    gdb = begin("mapped_file")
    gdb(f"watch -l {watched}")
    found = [re.search("pwrite|sendfile|fallocate|$", s.text)[0] for s in stops_until_done(gdb)]
    assert found == ["pwrite", "sendfile", "fallocate"]


@pytest.mark.parametrize("mode", ["no-kernel-writes"])
def test_kernel_writes_can_be_left_unseen(begin):
    gdb = begin("kernel_writes", "alone")
    gdb("watch target.word")
    assert stops_until_done(gdb) == []
    assert finish(gdb) == ["77"]


BLOCKING = ["read", "poll", "select", "epoll", "recvmsg", "recvmmsg", "semaphore"]
BLOCKING += ["inheriting-mutex", "overwritten"]


@pytest.mark.parametrize(("how", "mode"), in_turn(BLOCKING, ("default", "user")))
def test_other_threads_run_freely_while_a_call_blocks_on_a_guarded_page(begin, how):
    gdb = begin("blocked", how)
    gdb("watch page.watched")
    (stop,) = stops_until_done(gdb)
    assert stop.thread == 2
    assert finish(gdb) == ["data"]


@modes("default", "no-hardware")
def test_next_stops_at_a_write_and_otherwise_at_the_next_line(begin):
    gdb = begin("words", until="main")
    gdb("watch -l *(Large *) &words[63]", "watch pair.halves[1]")
    assert "New value" in gdb("next")
    assert "store_both();" in gdb("next")
    assert "New value = 2" in gdb("next")


@modes("default", "no-hardware")
def test_rwatch_on_code_sees_reads_and_not_execution(begin):
    gdb = begin("checksum", until="main")
    gdb("delete", "rwatch -l *(char *) f1", "hbreak f3")
    assert ["hash (" in gdb("continue") for _ in range(3)] == [True, False, True]
    assert finish(gdb) == undebugged(gdb)
