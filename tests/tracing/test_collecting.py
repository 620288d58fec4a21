"""What frames hold, and when a run ends. A pad and the interpreter must agree."""

import pytest

from tests.rig.tools import I386, x86_only

board = pytest.mark.board


@board
@pytest.mark.smoke
def test_a_pad_collects_without_stopping(tracing):
    trace = tracing(1, 10)
    trace("tvariable $sum = -5")
    actions = ("collect twice, negated, item, $sum", "collect/s word + 0", "teval $sum = $sum + i")
    trace.define(*actions, condition="if i > 3")
    trace.run()
    assert trace.served() == ("pad", 6, 0)
    assert trace.gdb.value("$sum") == "34"
    wanted = ("twice", "negated", "item.bytes[202] + 0", "$sum", "word[7] + 0", "total")
    assert trace.values(2, *wanted) == ["12", "-6", "9", "4", "101", "<unavailable>"]
    trace("tfind none", "tstop")
    assert "exited normally" in trace("continue")
    trace.gdb.server.expect("RESULT 45 0")


def test_locals_strings_and_variables(either, mechanism):
    trace = either(1, 4)
    trace("tvariable $n")
    trace.define("collect $locals, $args, $n", "collect/s4 word + 0", "teval $n = $n + 1")
    trace.run()
    assert trace.served()[:2] == (mechanism, 4)
    found = trace.values(3, "i", "twice", "$n", "word[3] + 0", "word[4]")
    assert found == ["3", "6", "3", "112", "<unavailable>"]
    assert "twice = 6" in trace("tdump")
    assert "End of assembler dump" in trace("disassemble hot")
    assert "cannot" in trace("set var twice = 1").lower()


@board
def test_a_bad_pointer_costs_only_its_own_data(tracing):
    trace = tracing(1, 6)
    trace("tvariable $n")
    trace.define("teval $n = $n + 1", "collect sometimes->value, i")
    trace.run()
    assert trace.served() == ("pad", 6, 3)
    assert trace.gdb.value("$n") == "6"
    assert trace.values(4, "i", "sometimes->value") == ["4", "7"]
    assert trace.values(5, "i", "sometimes->value") == ["5", "<unavailable>"]


def test_a_condition_that_fails_stops_the_trace(either):
    trace = either(1, 6)
    trace.define("collect i", condition="if 6 / (3 - i)")
    trace.run()
    assert "stopped by an error (division by zero, tracepoint 2)" in trace("tstatus")
    assert trace.count() == 3


def test_a_false_condition_keeps_its_assignment(either):
    trace = either(1, 10)
    trace("tvariable $n")
    trace.define("collect i", condition="if ($n = $n + 1) % 5 == 0")
    trace.run()
    assert trace.saved_words() == [[4], [9]]


def test_tracepoints_share_an_address(either, mechanism):
    trace = either(1, 3)
    trace.define("collect twice", condition="if i != 1")
    trace.define("collect negated")
    trace.run()
    assert trace.served()[0] == mechanism
    assert trace.saved_words() == [[0], [0], [-1], [4], [-2]]


def test_a_breakpoint_at_the_same_address_adds_no_frame(either):
    trace = either(1, 5)
    trace.define("collect i")
    trace(f"break {trace.site}", "tstart", "continue", "continue", "call other()", "continue")
    assert ", done ()" in trace("delete 3", "break done", "continue")
    assert trace.saved_words() == [[i] for i in range(5)]


def test_stepping_through_a_tracepoint_collects_once(either):
    trace = either(1, 2)
    trace.define("collect i")
    trace("tbreak hot", "tstart", "continue", "next", "stepi", "next", "break done", "continue")
    assert trace.saved_words() == [[0], [1]]


@pytest.mark.parametrize("options", [[], ["--disable=perf"], ["--disable=hardware"]])
def test_collecting_hits_no_watchpoint(tracing, options):
    trace = tracing(1, 5, options=options)
    trace.define("collect item.value")
    trace("rwatch item.value")
    trace.run()
    assert trace.saved_words() == [[7]] * 5


def test_pass_count(either):
    trace = either(4, 200)
    trace.define("collect i")
    trace("passcount 150")
    trace.run()
    assert "stopped by tracepoint 2" in trace("tstatus")
    assert trace.count() == 150


def test_a_full_buffer_stops_the_trace(either):
    trace = either(1, 1000)
    trace.define("collect made")
    trace("set trace-buffer-size 4000")
    trace.run()
    assert "buffer was full" in trace("tstatus")
    assert trace.saved_words() == [[i] for i in range(100)]


def test_a_circular_buffer_keeps_the_latest(either):
    trace = either(1, 1030)
    trace.define("collect made")
    trace("set trace-buffer-size 4000", "set circular-trace-buffer on")
    trace.run()
    assert "100 trace frames (of 1030 created total)" in trace("tstatus")
    assert trace.saved_words() == [[i] for i in range(930, 1030)]


@board
def test_while_stepping(tracing):
    trace = tracing(2, 2)
    trace.define("collect i", "while-stepping 3", "collect made", "end")
    trace.run()
    assert trace.served() == ("trap", 4, 4)
    assert trace.count() == 16
    assert len({trace.values(frame, "(long)$pc")[0] for frame in range(16)}) == 4


@pytest.mark.parametrize(("command", "mechanism"), [("trace", "trap"), ("ftrace", "pad")])
def test_all_registers(tracing, command, mechanism):
    trace = tracing(1, 2)
    trace.define("collect $regs", command=command)
    trace.run()
    assert trace.served()[0] == mechanism
    assert "<unavailable>" not in trace.values(1, "$sp")
    assert ("<unavailable>" in trace("info all-registers")) == (mechanism == "pad")


def test_the_clock(tracing):
    trace = tracing(1, 3)
    trace("tvariable $trace_timestamp")
    trace.define("collect $trace_timestamp")
    trace.run()
    times = [time for (time,) in trace.saved_words()]
    assert 0 < times[0] < times[2] <= trace.gdb.number("$trace_timestamp")


@pytest.mark.parametrize("how", ["tsave", "tsave -r"])
def test_saved_files_can_be_read(tracing, tmp_path, how):
    trace = tracing(1, 3)
    trace.define("collect twice")
    trace.run()
    trace("tstop", f"{how} {tmp_path}/file.tf", "kill", f"target tfile {tmp_path}/file.tf")
    assert trace.count() == 3
    assert trace.values(2, "twice") == ["4"]


@x86_only
def test_a_32_bit_program(debug, build, wrap):
    trace = wrap(debug(build("tracing/passes.c", "-static", compiler=I386), 1, 3))
    trace.define("collect twice, made")
    trace.run()
    assert trace.values(2, "twice", "made") == ["4", "2"]
