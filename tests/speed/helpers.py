"""The two ways in which a condition comes to have a pad, and how to see that it has one."""

import re

import pytest

from tests.rig.machine import PROGRAMS

AT_ONCE = ("--disable", "hardware")
WHEN_HOT = ()
NO_PADS = ("--disable", "pads")
both_ways = pytest.mark.parametrize("options", [WHEN_HOT, AT_ONCE], ids=["when-hot", "at-once"])

# Without a pad, or stepped, so many passes outlast a test's patience many times over.
MANY = 20_000_000


def point_rows(gdb):
    """The rows of `monitor points` by address, each by the table's headings."""
    headings, *lines = (re.split(r"  +", line) for line in gdb("monitor points").splitlines())
    rows = [dict(zip(headings, line, strict=True)) for line in lines]
    return {int(row["Address"], 16): row for row in rows}


def set_break(gdb, where):
    """Return the breakpoint's address."""
    return int(re.search(r"reakpoint \d+ at (0x\w+)", gdb(f"break {where}"))[1], 16)


def has_pad(gdb, address):
    row = point_rows(gdb)[address]
    return (row["Mechanism"], row["Condition"]) == ("pad", "compiled")


def instructions(gdb, function):
    """The text of each instruction, by address."""
    found = re.findall(r"(0x\w+) <\+\d+>:\s+(.*)", gdb(f"disassemble {function}"))
    return {int(address, 16): text for address, text in found}


def frames(gdb):
    return re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+)", gdb("backtrace"), re.M)


def pc(gdb):
    return gdb.number("(long) $pc")


def line_of(source, comment):
    lines = (PROGRAMS / "speed" / source).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"/* {comment} */"))


def hits_until_done(gdb, *expressions):
    """The expressions' values at each stop before `done`."""
    hits = []
    while ", done ()" not in (text := gdb("continue")):
        assert "reakpoint" in text and len(hits) < 200, text
        hits.append(tuple(map(gdb.number, expressions)))
    return hits
