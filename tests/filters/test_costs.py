"""What `monitor points` and the console say of a point's cost, and the switches that change it."""

import re

import pytest

from tests.filters.test_calls import WATCH_WORD
from tests.harm.helpers import WATCH, notices, run_to_end
from tests.points.helpers import point_row, stops_of, stops_until_done


def run_without_end(busy, word, command, options=()):
    gdb = busy("read", options)
    gdb(f'call (void) strcat(variant, "{word} ")', command)
    gdb.send("continue\n")
    return gdb


@pytest.mark.parametrize(
    ("word", "command", "disabled", "reason", "cure"),
    [
        ("faults", WATCH, "perf", "rest of the page", "watch only a few bytes"),
        ("calls", WATCH_WORD, "filters", "filters are disabled", "monitor disable kernel-writes"),
        ("faults", "break pass_by if never", "pads", "pads are disabled", "move it"),
    ],
)
def test_a_point_that_takes_most_of_the_time_is_named_with_its_cure(
    busy, word, command, disabled, reason, cure
):
    gdb = run_without_end(busy, word, command, ["--disable", disabled])
    gdb.expect(rf"trapline: the .* 0x\w+.* is taking most of .*{reason}.*{cure}")
    gdb.interrupt()
    rows = [re.split(r"  +", line) for line in gdb("monitor points").splitlines()]
    assert rows[0][5:7] == ["Stops", "Seconds"]
    assert max(float(row[6]) for row in rows[1:]) > 0
    assert len(notices(gdb.output, "is taking most")) == 1


def test_a_deleted_point_leaves_the_list_once_the_program_has_run(busy):
    gdb = busy("read")
    address = hex(gdb.number("(long) touch"))
    gdb("break *touch", "tbreak cause", "continue")
    assert address in gdb("monitor points")
    gdb("delete 3", "continue")
    assert address not in gdb("monitor points")


def test_switches_apply_to_the_points_that_are_set(busy):
    gdb = busy("read", ["--disable", "hardware"], setup=["set breakpoint always-inserted on"])
    gdb(WATCH_WORD, "stepi")
    assert re.search(r"hardware +disabled", gdb("monitor disable"))
    for command, mechanism in [
        ("enable Hardware", "trigger"),
        ("disable perf", "trigger (ptrace)"),
        ("disable hardware, pads", "guard"),
    ]:
        gdb(f"monitor {command}", "stepi")
        assert point_row(gdb, "&watched->bytes[96]").mechanism.startswith(mechanism)
    assert "Unknown mechanism 'magic'" in gdb("monitor disable magic")
    assert len(stops_until_done(gdb)) == 1
    run_to_end(gdb)


def test_kernel_writes_can_be_switched_off_while_calls_are_filtered(busy):
    gdb = busy("read")
    gdb(WATCH_WORD, "tbreak cause", "continue")
    gdb.filtered()
    gdb("monitor disable kernel-writes")
    before = stops_of(gdb)
    assert stops_until_done(gdb) == []
    assert stops_of(gdb) <= before + 1
    run_to_end(gdb)
