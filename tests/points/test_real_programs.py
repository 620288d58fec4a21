"""python3 and node, with a megabyte of their heap watched and a hundred breakpoints."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.points.helpers import finish, insert, undebugged
from tests.rig.machine import CPU, PROGRAMS

MEGABYTE = 1 << 20
SP, SECOND_ARGUMENT = {"x86_64": ("rsp", "rsi"), "aarch64": ("sp", "x1")}.get(CPU, ("sp", "a1"))


def break_widely(gdb, file, pattern):
    """Breakpoints on 99 functions from all over a file. They are hit, but never stop."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-n", file], text=True)
    names = re.findall(rf" T ({pattern})$", listing, re.MULTILINE)
    names = names[:: len(names) // 99][:99]
    assert len(names) == 99
    gdb(*(f"break *'{name}' if ${SP} == 0" for name in names))


def run_workload(gdb, block, last_function):
    gdb("set max-value-size unlimited", "set print elements 4", "set print repeats unlimited")
    # As words, because gdb takes minutes to print a string this long.
    watch = insert(gdb, f"watch -l *(long (*)[{MEGABYTE // 8}]) {block}")
    last = insert(gdb, f"break {last_function}")
    for offset in (0, MEGABYTE - 1, 500_000):
        byte = f"*(char *) ({block} + {offset}) != 0"
        assert gdb.value(byte) in ("0", "false")
        assert f"watchpoint {watch}: " in gdb("continue")
        assert gdb.value(byte) in ("1", "true")
    assert f"Breakpoint {last}, " in gdb("continue")
    assert gdb("monitor points").count("break ") >= 100
    assert finish(gdb) == undebugged(gdb) != []


@pytest.mark.parametrize("mode", ["user-no-hardware"])
def test_python(launch):
    gdb = launch(sys.executable, PROGRAMS / "points/workload.py", until="getpriority")
    block = gdb.server.expect(r"BLOCK (\d+)\n")[1]
    shared = re.search(r"/\S*libpython\S*", gdb("info sharedlibrary"))
    break_widely(gdb, shared[0] if shared else Path(sys.executable).resolve(), r"Py[A-Z]\w+")
    run_workload(gdb, block, "getloadavg")


def test_node(launch):
    node = shutil.which("node")
    gdb = launch(node, PROGRAMS / "points/workload.js", until="uv_os_getpriority")
    gdb("tbreak pread64", "continue")
    block = gdb.value(f"(unsigned long) ${SECOND_ARGUMENT}")
    shared = re.search(r"/\S*libnode\S*", gdb("info sharedlibrary"))
    break_widely(gdb, shared[0] if shared else node, r"_ZN2v88internal\w+")
    run_workload(gdb, block, "uv_loadavg")
