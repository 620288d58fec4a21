"""Events that happen in several threads at once."""

import re

import pytest

ENDLESS = 2_000_000_000
TRAPS = ["--disable", "hardware"]
mechanisms = pytest.mark.parametrize(
    "options", [[], ["--disable", "perf"], TRAPS], ids=["default", "ptrace", "traps"]
)


def result(child):
    return int(child.expect(r"RESULT (\d+)\n")[1])


@mechanisms
@pytest.mark.parametrize("what", ["fork", "vfork", "threads", "signals"])
def test_nothing_is_lost(debug, build, what, options):
    gdb = debug(build("bustle.c"), what, 20, options=options)
    gdb("handle SIG36 nostop noprint pass", r'dprintf visit,"visit %d %d\n", $_thread, round')
    # gdb counts a hit twice when a signal arrives as it steps over it, so repeats are allowed.
    visits = re.findall(r"visit \d+ \d+", gdb("condition 2 round % 2 == 0", "continue"))
    assert len(set(visits)) == 40
    assert result(gdb.server) == 80


@mechanisms
@pytest.mark.parametrize("what", ["fork", "threads", "signals"])
def test_the_stub_itself_counts_each_hit_once(debug, build, what, options):
    gdb = debug(build("bustle.c"), what, 100, options=options)
    gdb("handle SIG36 nostop noprint pass", "set dprintf-style agent")
    assert "exited normally" in gdb(r'dprintf visit,"visit %d\n", round', "continue")
    visits = sorted(map(int, re.findall(r"visit (\S+)", gdb.server.finish())))
    assert visits == sorted([*range(100)] * 4)
    assert result(gdb.server) == 400


@mechanisms
def test_a_watchpoint_in_threads_that_come_and_go(debug, build, options):
    gdb = debug(build("bustle.c"), "threads", 10, options=options)
    assert "exited normally" in gdb("awatch successes", "ignore 2 1000", "continue")
    assert "already hit 41 times" in gdb("info breakpoints")


def test_signals_that_gdb_hears_of(debug, build):
    gdb = debug(build("bustle.c"), "signals", 20, options=TRAPS)
    gdb("handle SIG36 nostop print pass", "break visit if round < 0")
    assert gdb("continue").count("received signal SIG36") == 80
    assert result(gdb.server) == 80


@mechanisms
def test_an_exit_among_hits(debug, build, options):
    gdb = debug(build("bustle.c"), "exit", ENDLESS, options=options)
    assert "exited with code 05" in gdb("break visit if round < 0", "continue")


@mechanisms
def test_an_exec_among_hits(debug, build, options):
    gdb = debug(build("bustle.c"), "exec", ENDLESS, build("counter.c"), options=options)
    assert "amount=1" in gdb("break visit if round < 0", "break add", "continue")
    assert "exited normally" in gdb("delete", "continue")
    assert result(gdb.server) == 55


@pytest.mark.parametrize("what", ["fork", "vfork", "threads", "signals"])
def test_a_detach_in_the_thick_of_it(debug, build, what):
    gdb = debug(build("bustle.c"), what, 200, options=TRAPS)
    gdb("handle SIG36 nostop noprint pass", "break visit if round >= 10", "continue")
    assert "detached" in gdb("detach")
    assert result(gdb.server) == 800


@pytest.mark.parametrize("what", ["fork", "vfork", "threads", "signals", "orphans", "print"])
def test_ctrl_c_and_a_kill_in_the_thick_of_it(debug, build, what):
    options = ["--forward-output"] * (what == "print")
    gdb = debug(build("bustle.c"), what, ENDLESS, options=options)
    gdb("handle SIG36 nostop noprint pass", "set print inferior-events off")
    for _ in range(3):
        gdb("set var announce = 1")
        gdb.send("continue\n")
        (gdb if options else gdb.server).expect("running\n")
        assert "received signal SIGINT" in gdb.interrupt()
    gdb("kill")
    gdb.server.finish()
    assert gdb.server.status == 0


@pytest.mark.parametrize("what", ["fork", "vfork", "threads", "orphans"])
def test_attaching_again_and_again(service, serve, connect, build, what):
    program = build("bustle.c")
    child = service(what, ENDLESS, program=program)
    gdb = connect(serve(options=["--multi", *TRAPS]), program, mode="extended-remote")
    for _ in range(8):
        gdb(f"attach {child.program_pid}")
        assert "visit (round=" in gdb("tbreak visit", "continue")
        assert "detached" in gdb("detach")
    gdb(f"attach {child.program_pid}", "set var rounds = 0", "detach")
    child.finish()
    assert child.status == 0


@pytest.mark.parametrize("what", ["fork", "vfork", "threads"])
def test_in_non_stop_mode(debug, build, what):
    gdb = debug(build("bustle.c"), what, 10, options=TRAPS, setup=["set non-stop on"])
    gdb("break visit if round == 5", "ignore 2 1000", "continue")
    gdb.wait_for("exited normally")
    assert result(gdb.server) == 40
