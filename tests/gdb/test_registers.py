"""x86 registers: gdb reads what the program loaded, and the program sees what gdb wrote."""

from pathlib import Path

import pytest

from tests.rig.tools import I386, x86_only

pytestmark = x86_only

VECTORS = {
    "xmm3": (16, "sse2"),
    "ymm5": (32, "avx"),
    "zmm2": (64, "avx512f"),
    "xmm15": (16, "sse2"),
    "ymm14": (32, "avx"),
    "zmm31": (64, "avx512f"),
}


@pytest.fixture
def trapped(debug, build):
    def trapped(name, flag="sse2", bits=64):
        if flag not in Path("/proc/cpuinfo").read_text().split():
            pytest.skip(f"this CPU has no {flag}")
        source = "x86_registers.c"
        program = build(source) if bits == 64 else build(source, "-static", compiler=I386)
        gdb = debug(program, name, until=None)
        assert "SIGTRAP" in gdb("continue")
        return gdb

    return trapped


def stored(gdb):
    assert "exited normally" in gdb("continue")
    return bytes.fromhex(gdb.server.expect(r"RESULT (\w+)\n")[1])


@pytest.mark.parametrize(
    ("name", "bits"), [*((name, 64) for name in VECTORS), ("xmm3", 32), ("ymm5", 32), ("zmm2", 32)]
)
def test_vectors(trapped, name, bits):
    size, flag = VECTORS[name]
    gdb, lanes = trapped(name, flag, bits), f"${name}.v{size}_int8"
    assert gdb.value(lanes) == "{" + ", ".join(map(str, range(1, size + 1))) + "}"
    gdb(f"set {lanes}[0] = 100", f"set {lanes}[{size - 1}] = 101")
    assert stored(gdb)[:size] == bytes([100, *range(2, size), 101])


@pytest.mark.parametrize(("name", "flag"), [("r11", "sse2"), ("k3", "avx512bw")])
def test_words(trapped, name, flag):
    gdb = trapped(name, flag)
    assert gdb.number(f"${name}") == 0x0807060504030201
    gdb(f"set ${name} = 0x1122334455667788")
    assert stored(gdb)[:8] == bytes.fromhex("8877665544332211")


def test_a_register_in_its_initial_state(trapped):
    gdb = trapped("untouched", "avx")
    assert gdb.value("$ymm7.v4_int64") == "{0, 0, 0, 0}"
    gdb("set $ymm7.v32_int8[31] = 9")
    assert stored(gdb)[:32] == bytes(31) + b"\x09"


@pytest.mark.parametrize("bits", [64, 32])
def test_x87(trapped, bits):
    gdb = trapped("st0", bits=bits)
    assert (gdb.value("$st0"), gdb.value("$st1")) == ("1.25", "0")
    assert gdb.number("$ftag") == 0x4FFF  # valid, zero, and six that are empty
    gdb("set $st0 = -6.5", "continue")
    gdb.server.expect("REAL -6.5\n")


def test_mxcsr(trapped):
    gdb = trapped("mxcsr")
    assert gdb.number("(int) $mxcsr") == 0x1F80
    gdb("set $mxcsr = 0x7f80")
    assert stored(gdb)[:2] == b"\x80\x7f"


def test_pkru(trapped):
    gdb = trapped("pkru", "ospke")
    gdb("set $pkru = 0x30")
    assert stored(gdb)[:4] == b"\x30\0\0\0"


def test_segment_bases(trapped):
    gdb = trapped("gs_base")
    assert gdb.number("*(long *) $fs_base") == gdb.number("$fs_base") != 0
    gdb("set $gs_base = (long) &in")
    assert stored(gdb)[:8] == bytes(range(9, 17))


def test_a_function_call_writes_only_the_registers_that_change(debug, build):
    gdb = debug(build("calls.c"), until="long_line")
    gdb("print (int) getpid()")
    log = gdb("set debug remote 1", "print (int) getpid()", "set debug remote 0")
    assert 0 < log.count("Sending packet") < 40


def test_a_line_is_one_range_step(debug, build):
    gdb = debug(build("calls.c"), until="long_line")
    log = gdb("set debug remote 1", "next", "set debug remote 0")
    assert "$vCont;r" in log
    assert log.count("$vCont;") <= 3
    assert gdb.number("spins") == 300
