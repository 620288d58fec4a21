"""Files, listings, memory and cores."""

import random
import re

import pytest

from tests.rig.processes import Gdb
from tests.rig.tools import needs_gcore

pytestmark = pytest.mark.board


@pytest.mark.parametrize("size", [0, 3_000_001])
def test_put_get_and_delete(debug, build, tmp_path, size):
    gdb, data = debug(build("counter.c")), random.Random(size).randbytes(size)
    (tmp_path / "sent").write_bytes(data)
    there = f'"{tmp_path}/over there"'
    gdb(f"remote put {tmp_path}/sent {there}", f"remote get {there} {tmp_path}/back")
    assert (tmp_path / "back").read_bytes() == data
    assert "Successfully deleted" in gdb(f"remote delete {there}")
    assert "No such file" in gdb(f"remote get {there} {tmp_path}/back")


def test_proc(debug, build, tmp_path):
    program = build("report.c")
    gdb = debug(program, "word")
    printed = gdb("info proc all")
    assert f"exe = '{program}'" in printed
    assert f"cmdline = '{program} word'" in printed
    assert "[stack]" in printed
    gdb(f"remote get /proc/{gdb.server.program_pid}/maps {tmp_path}/maps")
    assert "[stack]" in (tmp_path / "maps").read_text()


def test_info_os(debug, build):
    gdb = debug(build("crew.c"), until="assembled")
    pid = gdb.server.program_pid

    def rows(kind):
        """Only the program's, so that a failure does not print what else the machine runs."""
        return gdb(f"pipe info os {kind} | grep '^{pid} '")

    assert "/crew" in rows("processes")
    assert len(rows("threads").splitlines()) == 5
    kinds = re.findall(r"^([a-z]+) +Listing", gdb("info os"), re.M)
    assert {"processes", "procgroups", "files", "sockets", "shm", "cpus"} <= set(kinds)
    for kind in kinds:
        assert not re.search("^(warning|Can not fetch)", rows(kind), re.M), kind


@needs_gcore
def test_gcore(debug, build, own, tmp_path):
    program = build("crew.c")
    gdb = debug(program, until="assembled")
    assert "Saved corefile" in gdb("break work", "set var total = 1234", f"gcore {tmp_path}/core")
    reader = own(Gdb(program, tmp_path / "core"))
    assert reader.number("total") == 1234
    assert reader.number("$sp") == gdb.number("$sp")
    assert len(re.findall(r"\bLWP \d+\)? ", reader("info threads"))) == 5


def test_find_dump_restore_and_compare(debug, build, tmp_path):
    gdb, data = debug(build("specimen.c"), until="ready"), random.Random(0).randbytes(2 << 20)
    (tmp_path / "in").write_bytes(data)
    gdb(f"restore {tmp_path}/in binary (long)&room")
    gdb(f"dump binary memory {tmp_path}/out room room+{len(data)}")
    assert (tmp_path / "out").read_bytes() == data
    assert "<pattern+35>\n1 pattern found" in gdb("find /b &pattern[0], +256, 35, 36, 37")
    assert "Cannot access memory" in gdb("print *edge")


def test_compare_sections(debug, build):
    gdb = debug(build("counter.c", "-no-pie"), until=None)
    assert "matched" in gdb("set breakpoint always-inserted on", "break add", "compare-sections -r")
    assert "MIS-MATCHED" not in gdb.output
    gdb("set var *(char *) main ^= 1")
    assert "MIS-MATCHED" in gdb("compare-sections .text")
