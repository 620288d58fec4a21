"""Nothing fakes a call in a program that has a shadow stack.

Few machines have one, so trapline is made to find one in every thread.
"""

import re
import sys

import pytest

from stub.targets.arch import aarch64, riscv64, x86
from stub.targets.arch.aarch64.registers import Extensions
from tests.harm.helpers import NO_HARDWARE, run_to_end
from tests.points.helpers import functions_until_done, point_row

PRETENDING = [
    sys.executable,
    "-c",
    "import sys; from stub.cli import main; from stub.targets.linux.tracee import Tracee;"
    "Tracee.has_shadow_stack = lambda _: True; del sys.argv[0]; main()",
]


@pytest.mark.parametrize(
    ("arch", "note", "off", "on"),
    [
        (x86.architecture(8, None), 0x204, None, bytes(8)),
        (aarch64.architecture(Extensions(), 0, 0), 0x410, bytes(24), b"\1" + bytes(23)),
        (riscv64.architecture(True, 0), 0x903, b"\1" + bytes(15), b"\x09" + bytes(15)),
    ],
    ids=["x86", "aarch64", "riscv64"],
)
def test_the_regset_shows_whether_there_is_one(arch, note, off, on):
    found = [arch.linkage.has_shadow_stack({note: block}.get) for block in (None, off, on)]
    assert found == [False, False, True]


@pytest.mark.parametrize(("prefix", "mechanism"), [((), "pad"), (PRETENDING, "trap")])
def test_a_call_is_moved_to_a_pad_only_without_one(launch, prefix, mechanism):
    gdb = launch("plain", options=NO_HARDWARE, prefix=prefix)
    call = re.search(r"(0x\w+) <\+\d+>:.*<touch>", gdb("disassemble main"))[1]
    gdb(f"break *{call} if never")
    assert functions_until_done(gdb) == []
    row = point_row(gdb, call)
    assert (row.mechanism, "shadow stack" in row.why) == (mechanism, mechanism == "trap")
    run_to_end(gdb)


def test_a_live_patch_is_refused(launch, build):
    gdb = launch("plain", prefix=PRETENDING)
    library = build("harm/plain.c", "-shared", "-fPIC")
    assert "shadow stack" in gdb(f"monitor patch apply {library} touch")
    run_to_end(gdb)
