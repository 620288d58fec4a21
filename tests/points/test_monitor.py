"""`monitor points`, and points that cannot be served."""

import pytest

from tests.points.helpers import finish, modes, point_row, stops_until_done


@pytest.mark.parametrize("mode", ["default", "no-perf", "user"])
def test_mechanisms_reasons_and_hits_outlast_stops(begin, mode):
    gdb = begin("words", until="main")
    gdb(*(f"watch words[{index}]" for index in range(5)), "watch -l *(Large *) &words[32]")
    assert len(stops_until_done(gdb)) == 5 + 32
    rows = [point_row(gdb, f"&words[{index}]") for index in range(5)]
    trigger = max(row.mechanism for row in rows)
    assert trigger in ["trigger (ptrace)", *["trigger (perf)"] * (mode != "no-perf")]
    assert sorted(rows) == [
        ("watch", 8, "guard", 1, "too few hardware triggers are free"),
        *[("watch", 8, trigger, 1, "a hardware trigger was free")] * 4,
    ]
    large = point_row(gdb, "&words[32]")
    assert large == ("watch", 256, "guard", 32, "too large for the hardware triggers")
    assert point_row(gdb, "$pc")[2:4] == ("trap", 1)


def test_a_freed_trigger_goes_to_a_guarded_watchpoint(begin):
    gdb = begin("words", until="main")
    gdb(*(f"watch words[{index}]" for index in range(5)), "continue")
    assert point_row(gdb, "&words[4]").mechanism == "guard"
    gdb("delete 3", "continue")
    assert point_row(gdb, "&words[4]").mechanism.startswith("trigger")


@modes("no-hardware")
def test_disabled_hardware_is_given_as_the_reason(begin):
    gdb = begin("words", until="main")
    gdb("awatch words[1]", "continue")
    assert point_row(gdb, "&words[1]") == (
        "awatch",
        8,
        "guard",
        1,
        "hardware triggers are disabled",
    )


@pytest.mark.board
@pytest.mark.parametrize(
    ("command", "address", "reason"),
    [
        ("break *{}", "16", "no readable memory at 0x10"),
        ("hbreak *{}", "0xffff800000000000", "not in the program's address space"),
        ("watch *(char *) {}", "0xffff800000000000", "not in the program's address space"),
    ],
)
def test_a_refusal_is_explained(begin, command, address, reason):
    gdb = begin("words", until="main")
    assert "not insert" in gdb(command.format(address), "continue")
    gdb.server.expect(f"cannot insert .*{reason}")
    row = point_row(gdb, address)
    assert row.mechanism == "none"
    assert reason in row.why
    assert finish(gdb) == ["64"]
