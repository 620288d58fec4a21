"""A run among threads, signals and forks, and from one client to the next."""

import re
from pathlib import Path

import pytest

from tests.rig.tools import eventually

board = pytest.mark.board


def own_mappings(pid):
    """The ring, and code that belongs to no file."""
    return re.findall(
        r"trapline-trace| r-xp 0+ 00:00 0 *$", Path(f"/proc/{pid}/maps").read_text(), re.M
    )


@board
def test_eight_threads_lose_and_tear_nothing(tracing):
    trace = tracing(8, 100)
    trace("tvariable $n")
    trace.define("collect thread, twice, negated, $n", "teval $n = $n + 1")
    trace.run()
    assert trace.served()[:2] == ("pad", 800)
    frames = trace.saved_words()
    assert [n for *_, n in frames] == list(range(800))
    for thread in range(8):
        assert [f[1:3] for f in frames if f[0] == thread] == [[2 * i, -i] for i in range(100)]


@pytest.mark.parametrize("mode", ["", "signals"])
def test_counts_are_exact_under_contention_and_rollbacks(tracing, mode):
    trace = tracing(8, 300_000, mode)
    trace("tvariable $sum", "set circular-trace-buffer on", "set trace-buffer-size 1000000")
    trace.define("collect twice, negated", "teval $sum = $sum + i")
    trace.run()
    assert "(of 2400000 created total)" in trace("tstatus")
    assert trace.gdb.value("$sum") == trace.gdb.value("total")
    assert all(twice == -2 * negated for twice, negated in trace.saved_words("tsave -r"))


def test_status_requests_and_switches_while_threads_run(tracing):
    trace = tracing(4, 0, "wait", setup=["set non-stop on"])
    trace("set circular-trace-buffer on", "tvariable $n")
    trace.define("collect item", "teval $n = $n + 1")
    trace("trace other", "break done", "tstart", "continue &")
    eventually(lambda: trace.served()[1] > 100_000)
    for _ in range(30):
        trace("tstatus", "disable 3", "tstatus", "enable 3")
    trace("set var finish = 1")
    trace.gdb.wait_for(", done ()")
    trace("echo")  # takes what is left of that report
    made = trace.gdb.number("made")
    assert (trace.served()[1], trace.gdb.number("$n")) == (made, made)


def test_a_forked_child_leaves_no_frames(tracing):
    trace = tracing(1, 50, "fork")
    trace.define("collect i")
    trace.run()
    assert trace.count() == 50
    trace("tstop", "continue")
    trace.gdb.server.expect("RESULT 1225 0")


@pytest.mark.parametrize("ending", ["tstop", "passcount"])
def test_the_end_of_a_run_unloads_everything(tracing, ending):
    trace = tracing(1, 50)
    pid = trace.gdb.server.program_pid
    address = int(trace(f"info line {trace.site}").split("address ")[1].split()[0], 16)

    def code():
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(16)

    before = code()
    trace.define("collect i")
    trace("tbreak other", *["passcount 5 2"] * (ending == "passcount"), "tstart", "continue")
    if ending == "tstop":
        assert len(own_mappings(pid)) >= 2
        assert code() != before
    trace("tstop")
    assert (code(), own_mappings(pid)) == (before, [])


def test_runs_can_be_repeated(tracing):
    trace = tracing(1, 0, "wait")
    trace.define("collect i")
    trace("break work", "continue", "delete 3", "watch made")
    for _ in range(20):
        trace("tstart", "continue")
        assert trace.served()[:2] == ("pad", 1)
        trace("tstop")


def test_tracepoints_are_added_and_switched_during_a_run(either):
    trace = either(1, 8)
    trace.define("collect made")
    trace("tstart", "break hot if i % 2 == 0", "continue", "continue", "disable 2", "continue")
    assert trace.served()[:2] == ("none", 2)
    assert "it is disabled" in trace("monitor tracepoints")
    trace("enable 2", "trace other", "delete 3", "break done", "continue")
    assert trace.saved_words() == [[0], [1], [4], [5], [6], [7], []]


def test_frames_outlast_the_program(tracing):
    trace = tracing(1, 20, "crash", mode="extended-remote")
    trace.define("collect made")
    assert "SIGKILL" in trace("tstart", "continue")
    assert "the program has ended" in trace("tstatus")
    assert trace.count() == 20


def test_tracing_goes_on_without_gdb(tracing, connect, passes, wrap):
    trace = tracing(2, 0, "wait")
    server = trace.gdb.server
    trace("set disconnected-tracing on", "tvariable $n = 3", "set circular-trace-buffer on")
    trace.define("collect twice, negated", condition="if i % 1000 == 0")
    trace("tstart", "detach")
    server.expect("Listening on port")
    eventually(lambda: "trapline-trace" in own_mappings(server.program_pid))
    again = wrap(connect(server, passes))
    assert "collect twice, negated" in again("info tracepoints")
    assert "Trace is running" in again("tstatus")
    assert "done ()" in again(
        "tbreak hot if i > 2000", "continue", "set var finish = 1", "break done", "continue"
    )
    again("tstop")
    twice, negated = again.values(1, "twice", "negated")
    assert int(twice) == -2 * int(negated)


def test_tracing_stops_with_gdb_unless_asked(tracing, connect, passes):
    trace = tracing(1, 5)
    trace.define("collect i")
    trace("tbreak other", "tstart", "continue", "disconnect")
    trace.gdb.server.expect("Listening on port")
    assert not own_mappings(trace.gdb.server.program_pid)
    status = connect(trace.gdb.server, passes)("tstatus")
    assert "stopped because of disconnection" in status
    assert "Collected 5 trace frames" in status


def test_detaching_leaves_nothing(spawn, serve, connect, passes, wrap):
    program = spawn(passes, 4, 0, "wait")
    eventually(lambda: len(list(Path(f"/proc/{program.pid}/task").iterdir())) == 4)
    trace = wrap(connect(serve(program.pid, options=["--attach"]), passes))
    trace("set circular-trace-buffer on")
    trace.define("collect i")
    trace("tstart", "watch -l made if made % 50 == 0", "continue")
    assert trace.served()[0] == "pad"
    trace("delete 2", "detach")
    assert not own_mappings(program.pid)
    assert program.process.poll() is None
