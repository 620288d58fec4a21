"""A watchpoint sees every access, and blames only the guilty."""

import re

import pytest

from tests.harm.helpers import READ_WATCH, WATCH, notices, on_boards, run_to_end
from tests.points.helpers import functions_until_done
from tests.rig.machine import CC
from tests.rig.tools import I386, x86_only

WATCH_BYTE = "watch -l watched->bytes[100]"
# Only a call that is followed is compared. tests/filters has what happens otherwise.
FOLLOWED = ("--disable", "filters")


@x86_only
@pytest.mark.parametrize(
    ("variant", "command", "compiler"),
    [
        ("gather", READ_WATCH, CC),
        ("gather masked", READ_WATCH, CC),
        ("scatter", WATCH, CC),
        ("scatter", "awatch -l *watched", CC),
        ("segment", "awatch -l *watched", CC),
        ("segment", WATCH, I386),
        ("segment", "awatch -l *watched", I386),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else None,
)
def test_addresses_that_are_in_no_general_register(launch, variant, command, compiler):
    gdb = launch("addressing", variant, flags=["-O1", "-static"], compiler=compiler)
    gdb(command)
    assert functions_until_done(gdb) == [f"{variant.split()[0]}_inside"]
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("variant", "command", "words"),
    [
        on_boards("shared", WATCH, "another process"),
        ("shared", WATCH_BYTE, "another process"),
        ("process_vm_writev", WATCH_BYTE, "another process"),
        ("brk", WATCH, "new mapping"),
        ("brk", WATCH_BYTE, "new mapping"),
        on_boards("mmap", WATCH, "new mapping"),
        ("mmap", WATCH_BYTE, "new mapping"),
        ("io_uring", WATCH_BYTE, "asynchronous"),
    ],
)
def test_a_change_is_reported_as_what_it_is(launch, variant, command, words):
    gdb = launch("blame", variant, options=FOLLOWED if variant == "io_uring" else ())
    gdb(command)
    text = gdb("continue")
    assert "New value" in text
    assert notices(text, words)
    # Nothing announces these two, so they are found just before whichever call comes next.
    if variant in ("process_vm_writev", "io_uring"):
        assert notices(text, "changed earlier")
    else:
        assert " cause (" in gdb("backtrace")
    assert functions_until_done(gdb) == []
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("variant", "command"),
    [("proc-mem", WATCH), ("proc-mem stores-again", WATCH), ("shared sleeper", WATCH_BYTE)],
)
def test_a_write_by_another_process_is_found_and_blamed_on_it(launch, variant, command):
    gdb = launch("blame", f"{variant} plain-calls", options=FOLLOWED)
    text = gdb(command, "continue")
    assert "New value" in text
    assert notices(text, "another process")
    # The stop at `done` wakes the sleeper, and would bring the change to light in any case.
    assert " done (" not in gdb("thread apply 1 backtrace")
    assert functions_until_done(gdb) == []
    run_to_end(gdb)


def test_the_reason_for_a_refused_point_reaches_the_console(launch):
    gdb = launch("plain", options=["--disable", "hardware"])
    text = gdb("break *16", "continue")
    assert "Cannot insert" in text
    (row,) = [line for line in gdb("monitor points").splitlines() if " 0x10 " in line]
    reason = re.split(r"  +", row.strip())[-1]
    text += gdb("delete $bpnum", "continue")
    assert notices(text, reason)
    run_to_end(gdb)
