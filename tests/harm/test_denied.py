"""Without CAP_SYS_PTRACE, a program can shut trapline out of its /proc. The debugging goes on."""

import shutil

import pytest

from tests.harm.helpers import NO_HARDWARE, WATCH, assert_passes, notices, run_to_end, without
from tests.points.helpers import functions_until_done

RIGHTS = ("sys_ptrace", "sys_admin", "perfmon")
UNPRIVILEGED = without(*RIGHTS)
POINTS = (WATCH, "break pass_by if value == 2")
each_way = pytest.mark.parametrize("how", ["non-dumpable", "drop-root"])


@each_way
@pytest.mark.parametrize("options", [(), NO_HARDWARE], ids=["default", "no-hardware"])
def test_points_that_were_set_before_are_kept(launch, how, options):
    gdb = launch("denied", how, options=options, prefix=UNPRIVILEGED)
    gdb(*POINTS, "break shut_out")
    assert functions_until_done(gdb) == ["shut_out", "pass_by", "touch"]
    run_to_end(gdb)


@each_way
def test_points_can_be_set_afterwards(launch, how):
    gdb = launch("denied", how, options=NO_HARDWARE, prefix=UNPRIVILEGED)
    assert "shut_out (" in gdb("tbreak shut_out", "continue")
    gdb(*POINTS)
    assert functions_until_done(gdb) == ["pass_by", "touch"]
    run_to_end(gdb)


@each_way
def test_gdb_sees_a_library_that_is_loaded_afterwards(launch, how):
    gdb = launch("denied", f"{how} load", prefix=UNPRIVILEGED)
    assert "libm.so" not in gdb("info sharedlibrary")
    assert functions_until_done(gdb) == []
    assert "libm.so" in gdb("info sharedlibrary")
    run_to_end(gdb)


@each_way
def test_a_child_survives_a_dlopen_with_no_point_set(launch, how):
    gdb = launch("denied", f"{how} fork", prefix=UNPRIVILEGED, run=False)
    assert "exited normally" in gdb("continue")
    assert_passes(gdb.program)


@each_way
def test_a_child_inherits_no_point_and_its_parent_keeps_them(launch, how):
    gdb = launch("denied", f"{how} fork", options=NO_HARDWARE, prefix=UNPRIVILEGED)
    gdb(*POINTS)
    assert functions_until_done(gdb) == ["pass_by", "touch"]
    run_to_end(gdb)


@pytest.mark.parametrize(
    ("name", "variant"),
    [("kernel_use", "io_uring no-mapping"), ("mappings", "stack"), ("mappings", "private-file")],
)
def test_a_guard_goes_unnoticed_in_a_hidden_program(launch, name, variant):
    gdb = launch(name, f"{variant} hidden", prefix=UNPRIVILEGED)
    gdb(WATCH)
    assert functions_until_done(gdb) == ["touch"]
    run_to_end(gdb)


def test_the_hidden_owner_of_a_robust_mutex_is_known_to_have_died(attach):
    gdb = attach("robust", "signal locks-late hidden", both=UNPRIVILEGED)
    gdb(WATCH, "handle SIGTERM nostop noprint pass")
    assert functions_until_done(gdb) == ["touch"]
    gdb("continue")
    assert_passes(gdb.program)


def test_the_exec_of_an_unreadable_file_runs_on(launch, checked, tmp_path):
    secret = shutil.copy(checked("denied"), tmp_path / "secret")
    secret.chmod(0o111)
    prefix = without(*RIGHTS, "dac_override", "dac_read_search")
    gdb = launch("denied", f"exec {secret}", prefix=prefix, run=False)
    text = gdb("continue")
    assert "exited normally" in text
    assert notices(text, "cannot be examined")
    assert_passes(gdb.program)
