import random
from collections import defaultdict

import pytest

from stub.targets.bytecode import BytecodeError
from stub.targets.bytecode.decode import MAX_DEPTH, MAX_LENGTH, Instruction, decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.bytecode.opcodes import SHAPES, Op


def test_jumps_become_indices_and_dead_code_is_dropped():
    program = decode(bytes.fromhex("2207 210006 02 28 27"))
    assert program.instructions == (
        Instruction(Op.CONST8, 7, 0),
        Instruction(Op.GOTO, 2, 1),
        Instruction(Op.DUP, 0, 1),
        Instruction(Op.END, 0, 2),
    )
    assert program.max_depth == 2


def test_the_same_bytes_give_the_same_program():
    assert decode(bytes.fromhex("220127")) is decode(bytes.fromhex("220127"))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("", "empty"),
        ("ff", "unknown opcode 0xff at offset 0"),
        ("2200 1c 27", "floating point"),
        ("2200 0d04 27", "tracing"),
        ("2c0001 27", "state variables"),
        ("2401", "'const32' at offset 0 is cut short"),
        ("2200 2200 3400 0009 00", "'printf' at offset 4 is cut short"),
        ("2201", "no 'end'"),
        ("2201 02 27", "'add' at offset 2 needs 2 on the stack and finds 1"),
        ("2201 3201 27", "'pick' at offset 2 needs 2"),
        ("2200 2200 3401 0003 256400 27", "'printf' at offset 4 needs 3"),
        ("2201 1600 27", "zero bits"),
        ("2201 210001 27", "jumps to 1"),
        ("210004 27", "jumps to 4"),
        ("2201 210000", "different stack depths"),
        ("2201" * (MAX_DEPTH + 1) + "27", "stack limit"),
        ("27" * (MAX_LENGTH + 1), f"the limit is {MAX_LENGTH}"),
    ],
    ids=lambda value: value[:24],
)
def test_a_refusal_names_its_cause(code, cause):
    with pytest.raises(BytecodeError, match=cause):
        decode(bytes.fromhex(code))


def test_random_code_runs_or_fails_cleanly(machine):
    rng = random.Random(1)
    machine.registers = defaultdict(int)
    finished = 0
    for _ in range(2000):
        code = bytes.fromhex("2201 2202 2203")
        for op in rng.choices(list(Op), k=rng.randrange(6)):
            code += bytes([op]) + rng.randrange(5, 20).to_bytes(8)[8 - SHAPES[op].operand_size :]
        try:
            result = evaluate(decode(code + bytes([Op.END])), machine)
        except BytecodeError:
            continue
        finished += 1
        assert result is None or 0 <= result < 2**64
    assert finished > 500
