import random
import struct
import subprocess

import pytest

from stub.targets import TargetError
from stub.targets.arch.aarch64 import architecture_for

BASE = {1: bytes(272), 2: bytes(528), 0x401: bytes(8)}


def sve_block(length, whole, size=544):
    """As ptrace gives it: with whatever the buffer held, past the end of what is in use."""
    header = struct.pack("<IIHHH2x", size, 8768, length, 256, whole)
    return bytearray(header + random.Random(1).randbytes(8752))


def sve_registers(length):
    return architecture_for((BASE | {0x405: sve_block(length, 0)}).get).register_file


@pytest.mark.parametrize(
    ("found", "name"),
    [
        ({0x405: sve_block(32, 0)}, "z0"),
        ({0x406: bytes(16)}, "pauth_cmask"),
        ({0x401: bytes(16)}, "tpidr2"),
    ],
)
def test_each_set_is_probed_on_its_own(found, name):
    record = architecture_for((BASE | found).get)
    assert record.register_file.by_name.keys() & {"z0", "pauth_cmask", "tpidr2"} == {name}
    assert architecture_for((BASE | found).get) is record


def test_slots_are_probed():
    pools = architecture_for((BASE | {0x403: b"\4\6" + bytes(262)}).get).triggers.pools
    assert [pool.slots for pool in pools] == [0, 4]


def test_a_32_bit_program_has_no_record():
    assert architecture_for({1: bytes(72)}.get) is None


@pytest.mark.parametrize("length", [16, 48, 256])
def test_whole_registers_lie_where_the_kernel_header_says(length):
    named, vq = sve_registers(length).by_name, length // 16
    block = sve_block(length, 1)
    places = {
        "z31": f"ZREG_OFFSET({vq}, 31)",
        "p15": f"PREG_OFFSET({vq}, 15)",
        **{name: f"{name.upper()}_OFFSET({vq})" for name in ("ffr", "fpsr", "fpcr")},
    }
    source = "#include <asm/ptrace.h>\n"
    for name, macro in places.items():
        register = named[name]
        assert register.read(block) == block[register.offset :][: register.size]
        source += f'_Static_assert(SVE_PT_SVE_{macro} == {register.offset}, "{name}");\n'
    compiler = ["aarch64-linux-gnu-gcc", "-fsyntax-only", "-xc", "-"]
    assert subprocess.run(compiler, input=source.encode(), check=False).returncode == 0


def test_the_short_form_grows_only_for_a_value_that_needs_it():
    file, block = sve_registers(32), sve_block(32, 0)
    named = file.by_name
    assert named["z1"].read(block) == block[32:48] + bytes(16)
    assert (named["fpcr"].read(block), named["ffr"].read(block)) == (block[532:536], bytes(4))
    expected = {r.name: r.read(block) for r in file.features[1].registers}
    for name, value, whole in [("z2", b"\1" * 16 + bytes(16), 0), ("p3", b"\2" * 4, 1)]:
        named[name].write(block, value)
        expected[name] = value
        assert {name: named[name].read(block) for name in expected} == expected
        assert block[12] == whole


def test_a_changed_vector_length_keeps_the_described_sizes():
    named, shorter, longer = sve_registers(32).by_name, sve_block(16, 1), sve_block(64, 1)
    assert named["z1"].read(shorter) == shorter[32:48] + bytes(16)
    assert named["z1"].read(longer) == longer[80:112]
    assert named["vg"].read(longer)[0] == 8
    with pytest.raises(TargetError, match="vg is read-only"):
        named["vg"].write(longer, bytes(8))


def test_a_header_alone_stands_for_zeros():
    assert sve_registers(32).by_name["z0"].read(sve_block(32, 0, size=16)) == bytes(32)
