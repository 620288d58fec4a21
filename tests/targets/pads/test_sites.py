"""What is refused, and where the rest may go."""

import random
import subprocess
import sys
from itertools import islice

import pytest

from stub.targets.arch.pads import NoPad
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.opcodes import Op
from stub.targets.pads import examine, examine_detour
from tests.targets.pads.cpus import ARCHITECTURES, WITH_PADS, assemble
from tests.targets.pads.expressions import constant, op, program

SITE = 0x20_0000_0000
EVERYWHERE = range(1 << 47)
AMD64 = ARCHITECTURES["x86_64"]


@pytest.mark.parametrize(
    ("name", "snippet", "reason"),
    [
        ("x86_64", "syscall", "system call"),
        ("x86_64", "int3", "trap"),
        ("x86_64", "ud2", "trap"),
        ("x86_64", "xbegin .", "transaction"),
        ("x86_64", "lretq", "code segment"),
        ("x86_64", "call *-8(%rsp)", "own operand"),
        ("x86_64", "call *%rsp", "own operand"),
        ("x86_64", "mov 0(%eip), %eax", "uses the PC"),
        ("x86_64", ".byte 0x66, 0xe9, 0, 0", "16-bit"),
        ("x86_64", ".byte 6", "unknown"),
        ("i686", "int $0x80", "system call"),
        ("aarch64", "svc 0", "system call"),
        ("aarch64", "brk 1", "trap"),
        ("aarch64", "udf 0", "trap"),
        ("aarch64", "ldaxr w0, [x1]", "atomic"),
        ("aarch64", "stxp w2, x0, x3, [x1]", "atomic"),
        ("aarch64", "add w0, w0, 1; stlxr w2, w0, [x1]", "atomic"),
        ("aarch64", "blr x30", "cannot be moved"),
        ("aarch64", ".arch armv8.3-a; blraaz x1", "cannot be moved"),
        ("aarch64", ".arch armv8-a+sve; movprfx z0, z1; abs z0.b, p0/m, z2.b", "beside"),
        ("riscv64", "ecall", "system call"),
        ("riscv64", "c.ebreak", "trap"),
        ("riscv64", "lr.w a0, (a1)", "atomic"),
        ("riscv64", "c.addi a0, 1; sc.w a2, a0, (a1)", "atomic"),
        ("riscv64", "jalr ra, 8(ra)", "own operand"),
        ("riscv64", ".word 0x5b", "unknown"),
    ],
)
def test_instructions_that_cannot_move(name, snippet, reason, tmp_path):
    code = assemble(name, [snippet], tmp_path)[snippet]
    with pytest.raises(NoPad, match=reason):
        examine_detour(ARCHITECTURES[name], SITE, code)


@pytest.mark.parametrize(
    ("name", "snippet", "reason"),
    [
        ("x86_64", "call *%rax; nop; nop; nop", "return into the middle"),
        ("x86_64", "nop; syscall", "system call"),
        ("x86_64", "ret; .byte 6", "unknown"),
        ("x86_64", "je .+3; mov $0, %eax", "middle of an instruction"),
        ("i686", "mov $0, %eax", "no pads for i386"),
        ("aarch64", "hint 34", "indirect branches"),
        ("riscv64", "c.jalr a0; c.nop", "return into the middle"),
    ],
)
def test_sites_with_a_detour_but_no_pad(name, snippet, reason, tmp_path):
    arch, code = ARCHITECTURES[name], assemble(name, [snippet], tmp_path)[snippet]
    assert examine_detour(arch, 0x1000, code).covered.start == 0x1000
    with pytest.raises(NoPad, match=reason):
        examine(arch, 0x1000, code, [])


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (decode(op(Op.GOTO, 0)), "loop"),
        (program(constant(0), constant(0), op(Op.PRINTF), b"\0\1\0"), "printf"),
        (program(op(Op.REG, 17)), r"\$eflags"),
        (program(op(Op.REG, 9999)), "does not exist"),
        (program(constant(0) * 13), "13 values"),
        (program(op(Op.REG, 0), (op(Op.DUP) + op(Op.DIV_SIGNED)) * 2000), "bytes of code"),
    ],
)
def test_conditions_that_do_not_compile(condition, reason):
    with pytest.raises(NoPad, match=reason):
        examine(AMD64, SITE, b"\x90" * 5, [condition])


@pytest.mark.parametrize("name", WITH_PADS)
def test_random_bytes_give_a_pad_within_its_bounds_or_a_reason(name):
    rng, built = random.Random(0), 0
    for _ in range(1500):
        try:
            site = examine(ARCHITECTURES[name], SITE, rng.randbytes(rng.randrange(20)), [])
        except NoPad:
            continue
        start = SITE + rng.choice([-1, 1]) * rng.getrandbits(rng.choice([12, 20, 27, 31]))
        free = range(start, start + rng.getrandbits(rng.choice([10, 18, 30])))
        for address in islice(site.addresses(free), 1):
            pad = site.build(address)
            assert free.start <= address <= free.stop - len(pad.code)
            assert len(pad.code) <= site.size
            assert set(pad.copies.values()) <= pad.origins.keys()
            built += 1
    assert built > 100


def test_traps_come_before_illegal_instructions():
    site = examine(AMD64, SITE, b"\x90" * 5, [])
    first, second = islice(site.addresses(EVERYWHERE), 2)
    assert site.build(first).patch == b"\xe9\xcc\xcc\xcc\xcc"
    assert site.build(second).patch != site.build(first).patch


def test_a_program_at_a_low_address_gets_a_pad_above_it():
    site = examine(AMD64, 0x401000, bytes.fromhex("55 4889e5 90"), [])
    assert site.build(next(site.addresses(EVERYWHERE))).patch == bytes.fromhex("e9 06 00 00 06")


def test_an_operand_must_stay_within_reach():
    site = examine_detour(AMD64, SITE, bytes.fromhex("8b05 00000070"))
    lowest = next(site.addresses(EVERYWHERE))
    assert site.build(lowest).code[:6] == bytes.fromhex("8b05 ffffff7f")
    with pytest.raises(NoPad, match="cannot lie"):
        site.build(lowest - 1)


def test_back_ends_are_imported_on_first_use():
    script = "import sys, stub.targets.pads, stub.targets.arch.x86; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "capstone" not in modules
    assert "stub.targets.arch.x86.pads" not in modules
