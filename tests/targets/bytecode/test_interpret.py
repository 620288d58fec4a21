import pytest

from stub.targets.bytecode import BytecodeError
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.bytecode.opcodes import Op

WRAP = 2**64
LOWEST = -(2**63)


def run(machine, values, *code):
    pushes = b"".join(bytes([Op.CONST64]) + (value % WRAP).to_bytes(8) for value in values)
    return evaluate(decode(pushes + bytes([*code, Op.END])), machine)


@pytest.mark.parametrize(
    ("values", "code", "result"),
    [
        ((-1, 2), [Op.ADD], 1),
        ((1, 2), [Op.SUB], -1),
        ((2**63 + 3, 2), [Op.MUL], 6),
        ((-7, 2), [Op.DIV_SIGNED], -3),
        ((7, -2), [Op.DIV_SIGNED], -3),
        ((-7, -2), [Op.DIV_SIGNED], 3),
        ((LOWEST, -1), [Op.DIV_SIGNED], LOWEST),
        ((-2, 2), [Op.DIV_UNSIGNED], 2**63 - 1),
        ((-7, 2), [Op.REM_SIGNED], -1),
        ((7, -2), [Op.REM_SIGNED], 1),
        ((-1, 10), [Op.REM_UNSIGNED], 5),
        ((3, 63), [Op.LSH], LOWEST),
        ((1, -1), [Op.LSH], 0),
        ((-8, 1), [Op.RSH_SIGNED], -4),
        ((-8, -1), [Op.RSH_SIGNED], -1),
        ((-8, 60), [Op.RSH_UNSIGNED], 15),
        ((-8, -1), [Op.RSH_UNSIGNED], 0),
        ((12, 10), [Op.BIT_AND], 8),
        ((12, 10), [Op.BIT_OR], 14),
        ((12, 10), [Op.BIT_XOR], 6),
        ((5,), [Op.BIT_NOT], -6),
        ((5,), [Op.LOG_NOT], 0),
        ((0,), [Op.LOG_NOT], 1),
        ((4, 4), [Op.EQUAL], 1),
        ((-1, 0), [Op.LESS_SIGNED], 1),
        ((-1, 0), [Op.LESS_UNSIGNED], 0),
        ((0x1F0,), [Op.EXT, 8], -16),
        ((0x170,), [Op.EXT, 8], 0x70),
        ((-5,), [Op.EXT, 200], -5),
        ((-1,), [Op.ZERO_EXT, 12], 0xFFF),
        ((), [Op.CONST16, 0x80, 0x01], 0x8001),
    ],
)
def test_arithmetic(machine, values, code, result):
    assert run(machine, values, *code) == result % WRAP


@pytest.mark.parametrize(
    ("code", "stack"),
    [
        ([Op.DUP], [1, 2, 3, 3]),
        ([Op.POP], [1, 2]),
        ([Op.SWAP], [1, 3, 2]),
        ([Op.ROT], [3, 1, 2]),
        ([Op.PICK, 2], [1, 2, 3, 1]),
    ],
)
def test_stack_moves(machine, code, stack):
    seen = [run(machine, (1, 2, 3), *code, *[Op.POP] * n) for n in range(len(stack) + 1)]
    assert seen == [*reversed(stack), None]


@pytest.mark.parametrize("op", [Op.DIV_SIGNED, Op.DIV_UNSIGNED, Op.REM_SIGNED, Op.REM_UNSIGNED])
def test_division_by_zero(machine, op):
    with pytest.raises(BytecodeError, match="division by zero"):
        run(machine, (1, 0), op)


def test_a_local_variable_as_gdb_compiles_it(machine):
    machine.registers[6] = machine.origin + 4
    machine.memory = (-9).to_bytes(4, "little", signed=True)
    assert run(machine, (), *bytes.fromhex("260006 2210 02 22ec 1608 02 19 1620")) == WRAP - 9


def test_memory_follows_the_machines_byte_order_and_pointer_width(machine):
    machine.memory, machine.byte_order, machine.word_size = b"\x01\x02", "big", 4
    assert run(machine, [machine.origin - 2**32], Op.REF16) == 0x0102


@pytest.mark.parametrize(("address", "first_bad"), [(0, "0x0"), (0x1000, "0x1003")])
def test_unreadable_memory(machine, address, first_bad):
    machine.memory = b"abc"
    with pytest.raises(BytecodeError, match=f"cannot read memory at {first_bad}"):
        run(machine, [address], Op.REF32)


def test_a_loop_runs_until_its_condition_fails(machine):
    double_five_times = bytes.fromhex("2201 2205  2b 28 02 2b 2201 03 28 200004  29")
    assert run(machine, (), *double_five_times) == 32


def test_an_endless_loop_is_cut_off(machine):
    with pytest.raises(BytecodeError, match="did not end"):
        run(machine, (), Op.GOTO, 0, 0)
