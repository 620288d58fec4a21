"""Never-true conditions on random lines of python3 leave its output unchanged.

For the full check, which prints the share of lines that got a pad:
TRAPLINE_TEST_LINES=1000 pytest -s tests/speed/test_python_lines.py
"""

import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.points.helpers import finish, results
from tests.rig.machine import PROGRAMS, run_there
from tests.speed.helpers import AT_ONCE, point_rows

LINES = int(os.environ.get("TRAPLINE_TEST_LINES", "100"))
PYTHON = Path(os.environ.get("TRAPLINE_TEST_PYTHON", "/usr/bin/python3"))
COMMAND = (PYTHON, "-I", "-S", PROGRAMS / "speed/workload.py")
SOURCES = [
    *(f"Objects/{kind}object.c" for kind in ("dict", "list", "long", "tuple", "type", "unicode")),
    *(f"Python/{name}.c" for name in ("ceval", "compile", "symtable")),
    "Objects/obmalloc.c",
    "Modules/gcmodule.c",
    "Parser/tokenizer.c",
]
NEVER = "Py_VerboseFlag == 12345 || Py_DebugFlag < -1"


def line_addresses(gdb, source):
    """The address at which gdb would break for each line that has code."""
    table = f"gdb.decode_line('{source}:1')[1][0].symtab.linetable()"
    listing = gdb(f"python print(*((entry.line, entry.pc) for entry in {table}))")
    entries = [tuple(map(int, pair)) for pair in re.findall(r"\((\d+), (\d+)\)", listing)]
    assert entries, f"python3-dbg must be installed: {listing}"
    return {line: address for line, address in sorted(entries, reverse=True) if line}.values()


@pytest.mark.timeout(120 + LINES)
def test_never_true_conditions_change_nothing(debug):
    setup = [f"set debug-file-directory {PYTHON.parents[1]}/lib/debug", "set auto-load off"]
    setup += [f"file {PYTHON}", "set print thread-events off"]
    gdb = debug(*COMMAND, options=AT_ONCE, until="Py_BytesMain", setup=setup)
    candidates = sorted({a for source in SOURCES for a in line_addresses(gdb, source)})
    chosen = random.Random(6).sample(candidates, LINES)
    gdb(*(f"break *{address} if {NEVER}" for address in chosen), "break exit")
    assert " in exit ()" in gdb("continue")
    rows = [row for address, row in point_rows(gdb).items() if address in chosen]
    assert finish(gdb) == results(run_there(*COMMAND)) != []
    assert len(rows) == LINES and {row["Hits"] for row in rows} == {"0"}
    refusals = [row["Why"].partition("no pad: ")[2] for row in rows if row["Mechanism"] != "pad"]
    share = 1 - len(refusals) / LINES
    reasons = Counter(re.sub(r" at 0x\w+", "", reason) for reason in refusals)
    print(f"{share:.1%} of {LINES} lines got a pad; the others: {dict(reasons)}")
    assert share > 0.9
