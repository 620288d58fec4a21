"""Each CPU's jumps, followed by a disassembler that did not write them."""

import random

import capstone
import pytest

from stub.targets.arch import aarch64, riscv64, x86


def x86_target(instructions, load):
    (jump,) = instructions
    assert jump.mnemonic == "jmp"
    return load(jump.address + jump.size) if "[rip]" in jump.op_str else int(jump.op_str, 0)


def last_number(instruction):
    return int(instruction.op_str.split()[-1].lstrip("#").partition("(")[0], 0)


def aarch64_target(instructions, load):
    assert all(each.op_str.startswith("x16") for each in instructions if each.mnemonic != "b")
    numbers = [last_number(each) for each in instructions if each.mnemonic != "br"]
    shape = " ".join(each.mnemonic for each in instructions)
    assert shape in ("b", "adrp add br", "ldr br")
    return load(numbers[0]) if shape == "ldr br" else sum(numbers)


def riscv_target(instructions, load):
    first, *others = instructions
    if not others:
        assert first.mnemonic == "j"
        return first.address + last_number(first)
    assert first.mnemonic == "auipc" and all("t1" in each.op_str for each in instructions)
    base = first.address + ((last_number(first) ^ 0x80000) - 0x80000 << 12)
    if others[0].mnemonic == "ld":
        assert (base + last_number(others[0])) % 8 == 0
        return load(base + last_number(others[0]))
    return base + (0 if others[0].op_str == "t1" else last_number(others[0]))


CPUS = {
    "x86-64": (x86.architecture(8, None), capstone.CS_ARCH_X86, capstone.CS_MODE_64, 1, x86_target),
    "aarch64": (aarch64.architecture_for(None), capstone.CS_ARCH_ARM64, 0, 4, aarch64_target),
    "riscv64": (
        riscv64.architecture_for(None),
        capstone.CS_ARCH_RISCV,
        capstone.CS_MODE_RISCV64,
        2,
        riscv_target,
    ),
}


def destination(cpu, source, code):
    _, family, mode, _, follow = CPUS[cpu]
    instructions = []
    for each in capstone.Cs(family, mode).disasm(code, source):
        instructions.append(each)
        if each.mnemonic in ("jmp", "b", "br", "j", "jr", "jalr"):
            break
    return follow(instructions, lambda at: int.from_bytes(code[at - source :][:8], "little"))


@pytest.mark.parametrize("cpu", CPUS)
def test_a_jump_arrives_at_every_distance(cpu):
    linkage, alignment, rng = CPUS[cpu][0].linkage, CPUS[cpu][3], random.Random(8)
    for bits in range(2, 44):
        for offset in (-0x804, -0x800, -8, -4, 0, 4, 8, rng.randrange(1 << bits) & -alignment):
            for distance in ((1 << bits) + offset, offset - (1 << bits)):
                source = rng.randrange(1 << 45, 1 << 46) & -alignment
                code = linkage.jump(source, source + distance)
                assert destination(cpu, source, code) == source + distance
                assert abs(distance) > linkage.near_reach or len(code) <= 5


def test_signing_the_return_address_gives_way_to_a_plain_landing():
    landing = CPUS["aarch64"][0].linkage.landing
    paciasp, bti_c, nop = map(bytes.fromhex, ("3f2303d5", "5f2403d5", "1f2003d5"))
    assert [landing(first + nop) for first in (paciasp, bti_c, nop)] == [bti_c, bti_c, b""]
