"""Compiled conditions, really run, against the interpreter."""

import random
import signal
from itertools import product
from types import SimpleNamespace

import pytest

from stub.targets.bytecode import BytecodeError
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.bytecode.opcodes import REFERENCE_SIZES, Op
from stub.targets.pads import examine
from tests.targets.pads.cpus import PAGE, WITH_PADS
from tests.targets.pads.expressions import (
    BINARY,
    ONES,
    RandomExpression,
    constant,
    number,
    op,
    program,
)

pytestmark = pytest.mark.parametrize("name", WITH_PADS)

NOPS = {"x86_64": "0f1f440000", "aarch64": "1f2003d5", "riscv64": "13000000"}
TRUE, FALSE = program(constant(1)), program(constant(0))


def outcome(cpu, conditions, registers, rng):
    """Run a pad, check that it left everything as it was, and say how it ended."""
    nop = bytes.fromhex(NOPS[cpu.name])
    cpu.write(cpu.site, nop + cpu.traps(8))
    cpu.write(cpu.stack.start, rng.randbytes(len(cpu.stack)))
    stack = cpu.program_stack(registers)
    pad = cpu.place(examine(cpu.arch, cpu.site, nop, conditions), rng)
    number, after = cpu.run(registers)
    assert cpu.program_stack(registers) == stack
    if number == signal.SIGSEGV:
        assert pad.origins[after[cpu.pc]].testing
        assert cpu.roll_back(pad, after) == registers
        return "fault"
    assert number == signal.SIGTRAP
    assert {**after, cpu.pc: cpu.site} == registers
    return {pad.stop: "stop", cpu.site + len(nop): "pass"}[after[cpu.pc]]


def check(cpu, code, registers, rng):
    """A pad shows only whether a value is zero, so compare it with the interpreter's there."""
    known = cpu.arch.register_file.registers
    machine = SimpleNamespace(
        byte_order="little",
        word_size=8,
        register=lambda number: registers.get(known[number].name, 0),
        read_memory=cpu.read,
    )
    try:
        value = evaluate(program(code), machine)
    except BytecodeError as error:
        expected = "stop" if "division" in str(error) else "fault"
        assert outcome(cpu, [program(code, op(Op.POP), constant(0))], registers, rng) == expected
        return
    for guess, expected in (value, "pass"), (value ^ 1 << rng.randrange(64), "stop"):
        condition = program(code, constant(guess), op(Op.BIT_XOR))
        assert outcome(cpu, [condition], registers, rng) == expected, code.hex()


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_the_interpreter(cpu, seed):
    rng = random.Random(seed)
    readable = range(cpu.arch.register_file.registers.index(cpu.arch.pc) + 1)
    memory = range(cpu.data - 20, cpu.data + PAGE - 8)
    cpu.write(cpu.data, rng.randbytes(PAGE))
    for _ in range(150):
        registers = cpu.random_registers(rng)
        for name in registers.keys() - {cpu.pc, cpu.sp, "eflags", "cpsr"}:
            registers[name] = number(rng)
        check(cpu, bytes(RandomExpression(rng, readable, memory).code), registers, rng)


@pytest.mark.parametrize("operation", BINARY, ids=lambda operation: operation.name)
def test_operations_at_their_edges(cpu, operation):
    rng = random.Random(operation)
    first, second = (cpu.arch.register_file.registers[n].name for n in (10, 11))
    for a, b in product([0, 7, 2**63, ONES - 6], [0, 2, 63, 64, 2**32, ONES]):
        registers = {**cpu.random_registers(rng), first: a, second: b}
        for right in op(Op.REG, 11), constant(b):
            check(cpu, op(Op.REG, 10) + right + op(operation), registers, rng)


@pytest.mark.parametrize(("reference", "size"), REFERENCE_SIZES.items())
def test_reads_are_as_wide_as_asked(cpu, reference, size):
    rng = random.Random(size)
    cpu.write(cpu.data, b"\x80" * PAGE)
    for address in cpu.data, cpu.data + PAGE - size, cpu.data + PAGE - size + 1:
        check(cpu, constant(address) + op(reference), cpu.random_registers(rng), rng)


def test_the_deepest_stack(cpu):
    rng = random.Random(0)
    cpu.write(cpu.data, rng.randbytes(PAGE))
    for depth, reference in product(range(11), REFERENCE_SIZES):
        below = b"".join(op(Op.REG, 15 - n) for n in range(depth))
        code = below + constant(cpu.data) + op(reference) + op(Op.REG, 3) + op(Op.REM_SIGNED)
        check(cpu, code + op(Op.SUB) * depth, cpu.random_registers(rng), rng)


def test_any_condition_stops(cpu):
    rng = random.Random(0)
    early_end = decode(constant(0) + op(Op.IF_GOTO, 22) + constant(0) + op(Op.END) + op(Op.END))
    for conditions, expected in [
        ([], "pass"),
        ([FALSE, FALSE], "pass"),
        ([FALSE, TRUE], "stop"),
        ([TRUE, FALSE], "stop"),
        ([program()], "stop"),
        ([early_end], "pass"),
        ([early_end, TRUE], "stop"),
    ]:
        assert outcome(cpu, conditions, cpu.random_registers(rng), rng) == expected
