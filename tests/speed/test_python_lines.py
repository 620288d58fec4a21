"""Never-true conditions on random lines of python3 leave its output unchanged.

For the full check, which prints the share of lines that got a pad:
TRAPLINE_TEST_LINES=1000 pytest -s tests/speed/test_python_lines.py
"""

import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.points.helpers import finish, results
from tests.rig.machine import PROGRAMS, run_there
from tests.speed.helpers import AT_ONCE, point_rows

LINES = int(os.environ.get("TRAPLINE_TEST_LINES", "100"))
PYTHON = Path(os.environ.get("TRAPLINE_TEST_PYTHON", "/usr/bin/python3"))
COMMAND = (PYTHON, "-I", "-S", PROGRAMS / "speed/workload.py")
NEVER = "(int) Py_VerboseFlag == 12345 || (int) Py_DebugFlag < -1"


def readelf(*arguments):
    return subprocess.run(["readelf", "-W", *arguments], capture_output=True, text=True).stdout


def line_addresses():
    """The first address of each source line. gdb would take far longer to read the symbols."""
    build_id = re.search(r"Build ID: (\w+)", readelf("--notes", PYTHON))[1]
    symbols = PYTHON.parents[1] / f"lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    assert symbols.exists(), "python3-dbg must be installed"
    table = readelf("--debug-dump=decodedline", symbols)
    statements = re.findall(r"^(\S+ +\d+) +(0x\w+) .*x$", table, re.M)
    return sorted({int(address, 16) for address in dict(reversed(statements)).values()})


@pytest.mark.timeout(120 + LINES)
def test_never_true_conditions_change_nothing(debug):
    gdb = debug(*COMMAND, options=AT_ONCE, until="Py_BytesMain", setup=["set auto-load off"])
    entry = re.search(r": (\w+) .* Py_BytesMain$", readelf("--dyn-syms", PYTHON), re.M)[1]
    base = gdb.number("(long) &Py_BytesMain") - int(entry, 16)
    chosen = [base + address for address in random.Random(6).sample(line_addresses(), LINES)]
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
