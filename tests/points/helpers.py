"""The ways to run trapline that points must work in, and how to read what gdb says of them."""

import os
import re
from typing import NamedTuple

import pytest

from tests.rig.machine import run_there

# The right to get at files is kept, because the checkout and its Python may be root's alone.
# It gives nothing over ptrace, perf or signals.
_AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
_AS_NOBODY += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
_AS_USER = _AS_NOBODY if os.geteuid() == 0 else []

MODES = {
    "default": {},
    "no-perf": {"options": ["--disable", "perf"]},
    "no-hardware": {"options": ["--disable", "hardware"]},
    "traps-only": {"options": ["--disable", "hardware", "--disable", "pads"]},
    "filtered": {"options": ["--disable", "following"]},
    "filtered-no-hardware": {"options": ["--disable", "following,hardware"]},
    "no-kernel-writes": {"options": ["--disable", "kernel-writes"]},
    "no-rewrites": {"options": ["--disable", "rewrites"]},
    "user": {"prefix": _AS_USER},
    "user-no-hardware": {"prefix": _AS_USER, "options": ["--disable", "hardware"]},
}
EVERY_MECHANISM = ("default", "no-perf", "no-hardware", "user", "user-no-hardware")
EVERY_MECHANISM += ("filtered", "filtered-no-hardware")


def case(*values, mode="default"):
    """Parameters that end in a mode. The boards run those that need no second user."""
    return pytest.param(*values, mode, marks=[] if "user" in mode else [pytest.mark.board])


def modes(*names):
    return pytest.mark.parametrize("mode", [case(mode=name) for name in names or EVERY_MECHANISM])


def in_turn(rows, names=EVERY_MECHANISM):
    """Each row in one mode, going round the modes: every pair would take too long."""
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    return [case(*row, mode=names[index % len(names)]) for index, row in enumerate(rows)]


class Stop(NamedTuple):
    numbers: list[int]  # of the breakpoints and watchpoints that gdb names
    function: str
    thread: int
    text: str


_POINT = re.compile(r"(?:[Ww]atchpoint|Breakpoint) (\d+)[:,]")


def stops_until_done(gdb, limit=500):
    """Continue until the program calls `done`, and return the stops on the way."""
    stops = []
    while len(stops) < limit:
        text = gdb("continue")
        assert _POINT.search(text), f"{text}\nafter {stops}"
        where = gdb("info symbol $pc", "output $_thread").split()
        if where[0] == "done":
            return stops
        stops.append(Stop(list(map(int, _POINT.findall(text))), where[0], int(where[-1]), text))
    raise AssertionError(f"more than {limit} stops")


def functions_until_done(gdb):
    return [stop.function for stop in stops_until_done(gdb)]


def insert(gdb, command):
    """Return the number that gdb gives the point."""
    text = gdb(command)
    found = re.search(r"(?i)point (\d+)", text)
    assert found, text
    return int(found[1])


def results(output):
    return re.findall(r"(?:RESULT|FAILED) (.*?)\r?$", output, re.MULTILINE)


def finish(gdb):
    """Run to the end without points, and return the program's results."""
    assert "exited normally" in gdb("delete", "continue")
    gdb.server.expect("Child exited")
    return results(gdb.server.output)


def undebugged(gdb):
    return results(run_there(*gdb.command))


class Row(NamedTuple):
    kind: str
    length: int
    mechanism: str
    hits: int
    why: str


def point_row(gdb, expression):
    """What `monitor points` says of the point at an address."""
    address = int(gdb.value(f"(unsigned long) ({expression})"))
    rows = [re.split(r"  +", line) for line in gdb("monitor points").splitlines()]
    ((kind, _address, length, mechanism, hits, *_, why),) = [
        r for r in rows if r[1:2] == [hex(address)]
    ]
    return Row(kind, int(length), mechanism, int(hits), why.strip())


def stops_of(gdb):
    """How often all of the points in `monitor points` have stopped a thread."""
    return sum(int(re.split(r"  +", row)[5]) for row in gdb("monitor points").splitlines()[1:])
