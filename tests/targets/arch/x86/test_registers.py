import random
import struct

import pytest

from stub.targets.arch.registers import NT_PRFPREG
from stub.targets.arch.x86.registers import NT_PRXFPREG, register_file
from stub.targets.arch.x86.xsave import Area, XsaveLayout

INTEL = XsaveLayout(
    2696,
    {
        2: Area(576, 256),
        5: Area(1088, 64),
        6: Area(1152, 512),
        7: Area(1664, 1024),
        9: Area(2688, 8),
    },
)


@pytest.mark.parametrize("layout", [None, INTEL])
@pytest.mark.parametrize(("word_size", "size"), [(8, 560), (4, 312)])
def test_the_assumed_layout_is_a_prefix(word_size, size, layout):
    table = register_file(word_size, layout)
    assert sum(register.size for register in table.assumed_registers) == size
    assert table.registers[: len(table.assumed_registers)] == table.assumed_registers


def test_offsets_follow_the_layout():
    named = register_file(8, INTEL).by_name
    expected = {"ymm1h": 592, "k1": 1096, "zmm1h": 1184, "xmm17": 1728, "ymm17h": 1744}
    expected |= {"zmm17h": 1760, "pkru": 2688}
    assert {name: named[name].offset for name in expected} == expected


def test_a_store_marks_its_component():
    block = bytearray(INTEL.size)
    register_file(8, INTEL).by_name["pkru"].write(block, b"\4\0\0\0")
    assert block[512:520] == (1 << 9).to_bytes(8, "little")


@pytest.mark.parametrize(("word_size", "note"), [(8, NT_PRFPREG), (4, NT_PRXFPREG)])
def test_without_xsave_there_is_only_fxsave(word_size, note):
    named = register_file(word_size, None).by_name
    block = bytearray(512)
    named["xmm1"].write(block, b"x" * 16)
    assert block == bytes(176) + b"x" * 16 + bytes(320)
    assert named["xmm1"].regset == (note, 512)
    assert "ymm0h" not in named


@pytest.mark.parametrize("word_size", [8, 4])
def test_no_two_registers_overlap(word_size):
    generator = random.Random(word_size)
    registers = [r for r in register_file(word_size, INTEL).registers if not r.load]
    blocks = {r.regset: bytearray(r.regset.size) for r in registers}
    values = [generator.randbytes(r.size) for r in registers]
    for register, value in zip(registers, values, strict=True):
        register.write(blocks[register.regset], value)
    assert [r.read(blocks[r.regset]) for r in registers] == values


def test_the_compacted_extent_skips_gaps_and_aligns():
    layout = XsaveLayout(2816, {**INTEL.areas, 17: Area(2752, 64, aligned=True)})
    assert layout.extent(0b11, compacted=False) == 576
    assert layout.extent(0b100100, compacted=False) == 1152
    assert layout.extent(0b100100, compacted=True) == 896
    assert layout.extent(1 << 9 | 1 << 17, compacted=True) == 704


def test_regset_sizes_are_the_kernels(tracee):
    for regset in {register.regset for register in tracee.registers.values()}:
        assert len(tracee.regset(regset.note, 1 << 16)) == regset.size


def test_general_registers_are_the_programs(tracee):
    for number, register in enumerate(tracee.arch.expedited[:-2]):
        tracee.run(f"mov {register.name}, {1000 + number}")
        assert tracee.get(register.name) == 1000 + number
    tracee.run("stc")
    assert tracee.get("eflags") & 1
    assert tracee.get(tracee.arch.pc.name) == tracee.CODE + 1


@pytest.mark.parametrize(
    ("parts", "store"),
    [
        ("xmm3", "movups [{}], xmm3"),
        ("xmm5 ymm5h", "vmovups [{}], ymm5"),
        ("xmm7 ymm7h zmm7h", "vmovups [{}], zmm7"),
        ("xmm29 ymm29h zmm29h", "vmovups [{}], zmm29"),
        ("k3", "kmovq [{}], k3"),
    ],
)
def test_the_program_sees_a_store_into_an_unused_component(tracee, parts, store):
    if missing := set(parts.split()) - set(tracee.registers):
        pytest.skip(f"this CPU and mode have no {min(missing)}")
    values = {
        name: random.Random(name).randbytes(tracee.registers[name].size) for name in parts.split()
    }
    tracee.set(**{name: int.from_bytes(value, "little") for name, value in values.items()})
    tracee.run(store.format(tracee.DATA.start))
    expected = b"".join(values.values())
    assert tracee.read(tracee.DATA.start, len(expected)) == expected


def test_control_registers_reach_the_program(tracee):
    tracee.set(mxcsr=0x7F80, fctrl=0x27F)
    tracee.run(f"stmxcsr [{tracee.DATA.start}]")
    tracee.run(f"fnstcw [{tracee.DATA.start + 4}]")
    assert struct.unpack("<IH", tracee.read(tracee.DATA.start, 6)) == (0x7F80, 0x27F)


def test_the_tag_word_is_what_the_cpu_computes(tracee):
    generator = random.Random(1)
    for _ in range(100):
        for n in range(8):
            exponent = generator.choice([0, 1, 0x3FFF, 0x7FFF, 0x8000])
            tracee.set(**{f"st{n}": exponent << 64 | generator.choice([0, 1, 1 << 63])})
        tracee.set(fstat=generator.randrange(8) << 11, ftag=generator.getrandbits(16))
        tags = tracee.get("ftag")
        tracee.run(f"fnstenv [{tracee.DATA.start}]")
        assert tags == int.from_bytes(tracee.read(tracee.DATA.start + 8, 2), "little")


def test_empty_tags_and_the_opcode_survive_a_store():
    named, block = register_file(4, None).by_name, bytearray(512)
    named["ftag"].write(block, struct.pack("<I", 0x3FFC))
    named["fop"].write(block, struct.pack("<I", 0xFFFF))
    assert block[4:8] == b"\x81\0\xff\x07"
