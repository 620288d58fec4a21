"""SystemTap probes in Debian's own binaries."""

import re

from tests.rig.tools import x86_only

PYTHON = "/usr/bin/python3"
SCRIPT = "import gc, os; gc.disable(); os.getppid(); [gc.collect(n % 3) for n in range(30)]"


def python(debug):
    """Stopped where the script begins. Python skips a probe whose semaphore is not set."""
    gdb = debug(PYTHON, "-ISc", SCRIPT + "; os.getppid()", until="getppid")
    assert "gc__start" in gdb("info probes stap python")
    return gdb


@x86_only
def test_trace_a_probe_with_a_semaphore(debug, wrap):
    trace = wrap(python(debug))
    trace.define("collect $_probe_arg0", where="-probe-stap python:gc__start")
    trace("break getppid", "tstart", "continue")
    assert trace.served() == ("pad", 30, 0)
    assert [trace.values(n, "$_probe_arg0")[0] for n in range(4)] == ["0", "1", "2", "0"]
    assert "exited normally" in trace("tfind none", "tstop", "continue")


@x86_only
def test_a_conditional_breakpoint_on_a_probe(debug):
    gdb = python(debug)
    gdb("set breakpoint condition-evaluation target")
    gdb("break -probe-stap gc__start", "condition 2 $_probe_arg0 == 2")
    assert "Breakpoint 2, " in gdb("continue")
    assert gdb.value("$_probe_arg0") == "2"
    assert re.search(r" 1 +\d+ +[\d.]+ +(in the stub|compiled)", gdb("monitor points"))
