"""aarch64 and riscv64: gdb reads what the program loaded, and the program sees what gdb wrote."""

import pytest

from tests.rig.machine import CPU

ARM = CPU == "aarch64"
pytestmark = [
    pytest.mark.board,
    pytest.mark.skipif(CPU not in ("aarch64", "riscv64"), reason="needs aarch64 or riscv64"),
]


@pytest.fixture
def gdb(debug, build):
    signing = ["-mbranch-protection=pac-ret"] * ARM
    return debug(build("board_registers.c", "-static", *signing), until="use_registers")


def test_floating_point(gdb):
    register = "$v3.d.f[0]" if ARM else "$ft3.double"
    gdb("break *at_float", "continue")
    assert gdb.value(register) == gdb.value("*(double *) in")
    gdb(f"set var {register} = 2.5", "break done", "continue")
    assert gdb.value("*(double *) out") == "2.5"


def test_the_thread_pointer(gdb):
    register = "$tpidr" if ARM else "$tp"
    assert gdb.number(f"(long) {register}") == gdb.number("(long) thread_pointer") != 0


def test_the_last_lane_of_a_scalable_vector(gdb):
    if not gdb.number("has_vectors"):
        pytest.skip("this CPU has no scalable vectors; try --cpu sve or --cpu vector")
    gdb("break *at_vector", "continue")
    last = gdb.number("$vg * 8" if ARM else "$vlenb") - 1
    lane = f"$z3.b.u[{last}]" if ARM else f"$v3.b[{last}]"
    assert gdb.number(lane) == last
    gdb(f"set var {lane} = 7", "break done", "continue")
    assert (gdb.number(f"out[{last - 1}]"), gdb.number(f"out[{last}]")) == (last - 1, 7)


def test_a_backtrace_through_signed_return_addresses(gdb):
    if not gdb.number("signs_pointers"):
        pytest.skip("this CPU has no pointer authentication; try aarch64 with --cpu sve")
    assert gdb.number("$pauth_cmask") != 0
    assert "[PAC] in main ()" in gdb("backtrace")
