import random
import re

import pytest

from stub.monitor.locks import cycles
from tests.rig.inquiry import ask

board = pytest.mark.board


def by_name(answer):
    return {thread["name"]: thread for thread in answer["threads"]}


def rows(printed):
    """By name: the id, then user, system, CPU wait, lock and sleep seconds, then the call."""
    pattern = r"^(\d+) +(\w+) +((?:[\d.-]+ +){5})(?:[\d.]+ +)+([a-z_\d]+|-)"
    return {
        name: (int(tid), [float(word.replace("-", "0")) for word in times.split()], call)
        for tid, name, times, call in re.findall(pattern, printed, re.M)
    }


@board
@pytest.mark.parametrize("kind", ["plain", "recursive", "robust"])
def test_owners_and_the_deadlock(service, build, kind):
    program = service(kind, program=build("waiters.c"))
    answer = ask("threads", "--attach", program.program_pid)
    threads = by_name(answer)
    left, right = threads["left"], threads["right"]
    assert answer["deadlocks"] == [sorted([left["tid"], right["tid"]])]
    assert (left["wait"]["kind"], left["wait"]["owner"]) == ("mutex", right["tid"])
    assert (threads["joiner"]["wait"]["kind"], threads["joiner"]["wait"]["owner"]) == (
        "join",
        left["tid"],
    )
    assert (threads["idler"]["wait"]["kind"], threads["idler"]["wait"]["owner"]) == ("futex", None)
    assert threads["sleeper"]["syscall"] == "clock_nanosleep"
    assert threads["poller"]["syscall"] == "epoll_pwait"
    assert left["before_attach"] > 0.25
    assert "RESULT read 1" in program.release()


@board
def test_a_ring_with_a_timeout_is_no_deadlock(debug, build):
    gdb = debug(build("waiters.c"), "timed", until="ready")
    gdb("monitor threads", "break worked", "continue")  # the waits go on as restart_syscall
    printed = gdb("monitor threads")
    assert "wait for each other until a timeout" in printed
    assert "deadlock" not in printed


@board
def test_where_the_time_went(debug, build):
    gdb = debug(build("waiters.c"), until="ready")
    gdb("break worked", "continue")
    printed = gdb("monitor threads")
    found = rows(printed)
    user, system, *_ = found["waiters"][1]
    assert user + system >= 0.29
    *_, lock, sleep = found["left"][1]
    assert lock > 0.2 and sleep < lock / 4
    *_, lock, sleep = found["sleeper"][1]
    assert sleep > 0.2 and lock < sleep / 4
    assert (found["waiters"][2], found["left"][2]) == ("-", "futex")
    left, right = found["left"][0], found["right"][0]
    mutex = gdb.number("&forks[1]")
    assert f"Thread {left} waits for mutex {mutex:#x}, whose owner is thread {right}." in printed
    assert f"deadlock cycle: thread {left} -> {right} -> {left}" in printed
    assert "which has exited" in printed
    assert rows(gdb("monitor threads")) == found  # time in a stop is nobody's


@board
def test_threads_that_are_running(debug, build):
    gdb = debug(build("waiters.c"), until="ready", setup=["set non-stop on"])
    printed = gdb("monitor threads")
    assert "deadlock cycle" in printed
    assert rows(printed)["poller"][2] == "epoll_pwait"


def test_owners_in_a_pid_namespace(service, build):
    prefix = ["unshare", "-Urpf", "--mount-proc", "--kill-child"]
    outer = service(program=build("waiters.c"), prefix=prefix)
    with open(f"/proc/{outer.pid}/task/{outer.pid}/children") as children:
        answer = ask("threads", "--attach", children.read().strip())
    assert answer["deadlocks"] == [[by_name(answer)[name]["tid"] for name in ("left", "right")]]
    outer.release()


def test_cycles_are_the_threads_that_reach_themselves():
    rng = random.Random(1)
    for _ in range(200):
        waits_for = {tid: rng.randrange(12) for tid in rng.sample(range(12), 9)}
        expected = set()
        for start in waits_for:
            tid = start
            if any((tid := waits_for.get(tid)) == start for _ in waits_for):
                expected.add(start)
        rings = cycles(waits_for)
        assert sorted(tid for ring in rings for tid in ring) == sorted(expected)
        assert all([waits_for[tid] for tid in ring] == ring[1:] + ring[:1] for ring in rings)
