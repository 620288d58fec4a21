"""Memory is not always private, readable and in place."""

import pytest

from tests.harm.helpers import NO_HARDWARE, WATCH, detach, mappings, on_boards, run_to_end
from tests.points.helpers import functions_until_done
from tests.rig.machine import CPU

CONDITION = "break pass_by if never"


@pytest.mark.parametrize("kind", [on_boards("anonymous"), "file", "system-v"])
def test_a_read_into_a_shared_page(launch, kind):
    gdb = launch("mappings", f"shared {kind}")
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("how", "mechanism", "leave"),
    [
        on_boards("mremap", "trap", run_to_end),
        ("mremap", "pad", detach),
        ("copy-back", "trap", detach),
        ("copy-back", "pad", run_to_end),
        ("memfd", "trap", detach),
        ("memfd", "pad", run_to_end),
        ("elsewhere", "trap", run_to_end),
        ("elsewhere", "trap", detach),
        ("elsewhere", "pad", detach),
    ],
)
def test_code_that_the_program_copies(launch, how, mechanism, leave):
    gdb = launch("moved_code", how, options=NO_HARDWARE)
    gdb("break triple" if mechanism == "trap" else "break triple if value == 2")
    assert functions_until_done(gdb) == ["triple"] * (2 if mechanism == "trap" else 1)
    leave(gdb)


@pytest.mark.parametrize(
    ("variant", "function", "leave"),
    [
        ("two-mappings", "mix", run_to_end),
        ("rwx after-done", "mix", detach),
        ("rwx in-child", "mix", run_to_end),
        ("short", "next", run_to_end),
    ],
)
def test_a_function_that_is_copied_with_its_trap(launch, variant, function, leave):
    gdb = launch("copied_function", variant, options=NO_HARDWARE)
    gdb(f"break {function}")
    assert functions_until_done(gdb) == [function]
    leave(gdb)


def test_a_function_that_is_copied_with_its_jump_to_a_pad(launch):
    gdb = launch("copied_function", "rwx", options=NO_HARDWARE)
    gdb("break mix if never")
    assert functions_until_done(gdb) == []
    assert " pad " in gdb("monitor points")
    run_to_end(gdb)


def test_a_mapping_that_replaces_the_watched_one_stays_whole(launch):
    gdb = launch("mappings", "whole replaced")
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@pytest.mark.parametrize("kind", [on_boards("untouched"), "written", "file"])
def test_a_mapping_is_whole_again_after_a_detach(attach, kind):
    gdb = attach("mappings", f"whole {kind}")
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    detach(gdb)


@pytest.mark.parametrize("when", [on_boards("before"), "afterwards"])
def test_no_address_space_is_left_for_us(launch, when):
    gdb = launch("mappings", f"scarce {when}", options=NO_HARDWARE)
    gdb(WATCH, CONDITION)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


@pytest.mark.parametrize("leave", [run_to_end, detach])
@pytest.mark.parametrize("how", ["replace", "no-replace"])
def test_the_program_maps_over_memory_of_ours(launch, how, leave):
    gdb = launch("mappings", f"overlaid {how}", options=NO_HARDWARE)
    own = mappings(gdb.program_pid)
    gdb(WATCH, CONDITION, "tbreak choose_places")
    assert "New value" in gdb("continue")
    assert "choose_places (" in gdb("continue")
    ours = [
        span
        for span in mappings(gdb.program_pid)
        if not any(span.start < other.stop and other.start < span.stop for other in own)
    ]
    assert ours
    for index, span in enumerate(ours):
        gdb(f"set var places[{index}].start = {span.start}")
        gdb(f"set var places[{index}].size = {len(span)}")
    assert functions_until_done(gdb) == ["touch"]
    leave(gdb)


@pytest.mark.board
@pytest.mark.skipif(CPU != "aarch64", reason="only aarch64 ignores the top byte of an address")
@pytest.mark.parametrize("what", ["own_page.watched", "*tagged", "tagged->bytes[100]"])
def test_tagged_pointers(launch, what):
    """Unlike a real CPU's, QEMU's triggers do not fire for an access through a tagged pointer."""
    gdb = launch("mappings", "tagged", options=NO_HARDWARE)
    gdb(f"watch -l {what}")
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)
