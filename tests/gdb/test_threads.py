import re

import pytest

pytestmark = pytest.mark.board

mechanisms = pytest.mark.parametrize(
    "options", [[], ["--disable", "hardware"]], ids=["default", "traps"]
)


@pytest.mark.smoke
def test_names_and_thread_local_storage(debug, build):
    gdb = debug(build("crew.c"), until="assembled")
    names = [re.search(r' "(.*)" ', row)[1] for row in gdb.threads()]
    assert names[:3] == ["crew", "plain", "<#$}*&\"'>"]
    assert names[3].startswith("bad")
    assert names[4] == "café"
    assert re.findall(r"= (\d+)", gdb("thread apply 1-5 print mine")) == ["100", "1", "2", "3", "4"]
    gdb("set var mine = 7", "continue")
    gdb.server.expect("RESULT 19800 7\n")


def test_threads_that_have_ended_are_not_listed(debug, build):
    gdb = debug(build("crew.c"), until="assembled")
    assert gdb("thread apply all backtrace").count(" worker (") == 4
    gdb("break joined", "continue")
    assert len(gdb.threads()) == 1


@mechanisms
def test_no_hit_is_lost_or_doubled(debug, build, options):
    gdb = debug(build("crew.c"), options=options)
    assert "exited normally" in gdb("break work", "ignore 2 1000", "continue")
    assert "already hit 400 times" in gdb("info breakpoints")
    gdb.server.expect("RESULT 19800 100\n")


@mechanisms
def test_conditions_are_evaluated_in_the_stub(debug, build, options):
    gdb = debug(build("crew.c"), options=options)
    gdb("set breakpoint condition-evaluation target", "break work if round % 25 == id")
    log = gdb("ignore 2 1000", "set debug remote 1", "continue", "set debug remote 0")
    assert "already hit 16 times" in gdb("info breakpoints")
    assert len(re.findall(r"Packet received: T05\S*swbreak", log)) <= 32
    gdb.server.expect("RESULT 19800 100\n")


def test_either_of_two_conditions_at_one_address_stops(debug, build):
    gdb = debug(build("counter.c"))
    gdb("break add if amount == 2", "break add if total == 21")
    assert "amount=2" in gdb("continue")
    assert "amount=7" in gdb("continue")
    assert "amount=9" in gdb("condition 2 amount == 9", "continue")
    assert "amount=10" in gdb("condition 2", "continue")


@pytest.mark.parametrize("condition", ["*(int *) 0 == 1", "1 / (amount - 1) == 5"])
def test_a_condition_that_fails_stops(debug, build, condition):
    gdb = debug(build("counter.c"))
    assert "add (amount=1)" in gdb(f"break add if {condition}", "continue")


@mechanisms
def test_dprintf_in_the_stub(debug, build, options):
    gdb = debug(build("crew.c"), options=options)
    gdb("set dprintf-style agent", r'dprintf work,"%s %d/%03d\n", names[0], id, round')
    assert "exited normally" in gdb("continue")
    lines = re.findall(r"plain \d/\d+", gdb.server.finish())
    assert sorted(lines) == [f"plain {id}/{round:03}" for id in range(4) for round in range(100)]


def test_scheduler_locking_holds_the_others(debug, build):
    gdb = debug(build("crew.c"), until="work")
    gdb("set scheduler-locking on", "finish")
    me, total = gdb.number("id"), gdb.number("total")
    assert f"id={me}, round=10" in gdb("break work if round == 10", "continue")
    assert gdb.number("total") == total + 45


def test_stepping_while_others_hit_a_false_condition(debug, build):
    gdb = debug(build("crew.c"), until="work")
    gdb("finish", "break work if round < 0")
    thread = gdb.number("$_thread")
    assert "SIG" not in gdb(*["next"] * 20)
    assert gdb.number("$_thread") == thread
    assert "exited normally" in gdb("continue")
    gdb.server.expect("RESULT 19800 100\n")


def test_detaching_while_hits_are_pending(debug, build):
    gdb = debug(build("crew.c"), options=["--disable", "hardware"])
    assert "detached" in gdb("break work", "continue", "continue", "detach")
    gdb.server.expect("RESULT 19800 100\n")


def test_the_leader_exits_first(debug, build):
    gdb = debug(build("leader.c"), until="alone")
    assert len(gdb.threads()) == 1
    assert "libc" in gdb("info sharedlibrary")
    assert "Old value = 41\nNew value = 42" in gdb("watch value", "continue")
    assert "exited with code 03" in gdb("delete", "continue")


def test_the_only_resumed_thread_is_the_leader_and_exits(debug, build):
    gdb = debug(build("leader.c"))
    gdb("break leaving", "continue")
    assert "No unwaited-for children left" in gdb("set scheduler-locking on", "continue")
    assert "exited with code 03" in gdb("set scheduler-locking off", "thread 2", "continue")


def test_the_only_resumed_thread_exits(debug, build):
    gdb = debug(build("triggers.c"), until="visited")
    assert "No unwaited-for children left" in gdb("set scheduler-locking on", "continue")
    assert "exited normally" in gdb("set scheduler-locking off", "thread 1", "continue")


def test_detaching_after_the_leader_has_exited(debug, build):
    gdb = debug(build("leader.c"), until="alone")
    assert "detached" in gdb("detach")
    gdb.server.finish()
    assert gdb.server.status == 0
