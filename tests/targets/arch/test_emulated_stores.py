"""The stores and atomics of aarch64 and RISC-V, as we emulate them and as qemu runs them."""

import random
import struct
import subprocess
from itertools import product
from pathlib import Path

import pytest

from stub.targets.arch.instructions import NotEmulated
from tests.targets.pads.cpus import ARCHITECTURES, gcc

ARENA, SIZE, PC = 0x20000000, 128, 0x1000
ARM_SIZES = (("b", "w"), ("h", "w"), ("", "w"), ("", "x"))
ARM_ATOMICS = ("add", "clr", "eor", "set", "smax", "smin", "umax", "umin")
ARM_UPDATES = ("swp", "swpal", "cas", "casal", *(f"ld{name}al" for name in ARM_ATOMICS))
RISCV_ATOMICS = ("swap", "add", "xor", "and", "or", "min", "max", "minu", "maxu")
SOURCES = {
    "aarch64": [
        *(
            f"{name}{size} {r}{first}, {r}{second}, [x1]"
            for name, (size, r) in product(ARM_UPDATES, ARM_SIZES)
            for first, second in ((2, 3), (2, 2), (2, "zr"), ("zr", 3))
        ),
        *(f"stlr{size} {r}2, [x1]" for size, r in ARM_SIZES),
        *(
            f"{store}, {place}"
            for store in ("strb w2", "str x2", "str q2", "stp x2, x3", "stp wzr, w3", "stp d2, d2")
            for place in ("[x1, 16]", "[x1, -16]!", "[x1], 32", "[x1], -16")
        ),
    ],
    "riscv64": [
        *(
            f"amo{name}.{size}.aqrl {result}, {operand}, (a1)"
            for name, size in product(RISCV_ATOMICS, "wd")
            for result, operand in (("a3", "a2"), ("a2", "a2"), ("zero", "a2"), ("a1", "zero"))
        ),
        *(f".option norvc; s{size} a2, -9(a1)" for size in "bhwd"),
    ],
}
NAMES = {"aarch64": ("x1", "x2", "x3", "x4"), "riscv64": ("a1", "a2", "a3", "a4")}


def emulated(cpu, code, words, memory):
    registers, after = dict(zip(NAMES[cpu], words, strict=True)), bytearray(memory)
    known = registers | {"zero": 0, "v2": words[2] | words[3] << 64}
    effect = ARCHITECTURES[cpu].instructions.effect(
        code, PC, known.__getitem__, lambda address, size: memory[address - ARENA :][:size]
    )
    start = effect.accesses[-1].address - ARENA
    after[start : start + len(effect.data)] = effect.data
    assert effect.next_pc == PC + 4
    registers |= effect.registers
    return struct.pack("<4Q", *map(registers.get, NAMES[cpu])) + after


@pytest.mark.parametrize("cpu", SOURCES)
def test_emulation_matches_qemu(cross_assemble, tmp_path, cpu):
    generator, cases = random.Random(1), []
    code = cross_assemble(cpu, "\n".join(SOURCES[cpu]))
    for (index, source), round_ in product(enumerate(SOURCES[cpu]), range(8)):
        memory = generator.randbytes(SIZE)
        words = [ARENA + 64, *(generator.getrandbits(64) for _ in range(3))]
        if round_ == 0:  # A compare-and-swap is to succeed.
            words[1] = int.from_bytes(memory[64:72], "little")
        cases.append((source, code[4 * index : 4 * index + 4], words, memory))
    gcc(
        cpu, "-O1", "-static", "-o", tmp_path / "run", Path(__file__).with_name("one_instruction.c")
    )
    requests = b"".join(word + struct.pack("<4Q", *words) + data for _, word, words, data in cases)
    replies = subprocess.check_output([f"qemu-{cpu}-static", tmp_path / "run"], input=requests)
    for (source, *case), (real,) in zip(cases, struct.iter_unpack("160s", replies), strict=True):
        assert emulated(cpu, *case) == real, source


@pytest.mark.parametrize(
    ("cpu", "source"),
    [
        *(("aarch64", each) for each in ("stxr w3, x2, [x1]", "casp x2, x3, x2, x3, [x1]")),
        *(("aarch64", each) for each in ("ldadd x2, x3, [x4]", "stlr x2, [x4]", "ldr x2, [x1]")),
        *(("riscv64", each) for each in ("sc.d a3, a2, (a1)", "amoadd.d a3, a2, (a4)")),
    ],
)
def test_exclusive_and_misaligned_accesses_are_left_to_the_cpu(cross_assemble, cpu, source):
    with pytest.raises(NotEmulated):
        emulated(cpu, cross_assemble(cpu, source), [ARENA, 0, 0, ARENA + 1], bytes(SIZE))
