"""Run a program. Each instruction becomes a closure once, so a run does no decoding."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import cast

from stub.targets.bits import low_bits, signed
from stub.targets.bytecode import BytecodeError, Machine, TraceMachine, fetch, printf
from stub.targets.bytecode.decode import Instruction, Program
from stub.targets.bytecode.opcodes import CONSTANT_SIZES, REFERENCE_SIZES, Op

MAX_STEPS = 100_000

_BITS = 64
_MASK = (1 << _BITS) - 1
_SIGN = 1 << (_BITS - 1)
_FINISHED = -1

# Changes the stack, whose values are unsigned. Returns the next index if it jumps.
_Step = Callable[[list[int], Machine], int | None]


def evaluate(program: Program, machine: Machine) -> int | None:
    """The top of the final stack as an unsigned number, or None if the stack is empty."""
    steps = _prepare(program)
    stack: list[int] = []
    index = 0
    for _ in range(MAX_STEPS):
        target = steps[index](stack, machine)
        if target is None:
            index += 1
        elif target == _FINISHED:
            return stack[-1] if stack else None
        else:
            index = target
    raise BytecodeError(f"the expression did not end within {MAX_STEPS} steps")


@lru_cache(maxsize=1024)
def _prepare(program: Program) -> tuple[_Step, ...]:
    return tuple(_BUILDERS[instruction.op](instruction) for instruction in program.instructions)


def _signed(value: int) -> int:
    return (value ^ _SIGN) - _SIGN


def _divide(a: int, b: int) -> int:
    """Divide as C does, towards zero."""
    if b == 0:
        raise BytecodeError("division by zero")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - _divide(a, b) * b


def _binary(function: Callable[[int, int], int], _: Instruction) -> _Step:
    def step(stack: list[int], machine: Machine) -> None:
        b = stack.pop()
        stack[-1] = function(stack[-1], b) & _MASK

    return step


def _unary(function: Callable[[int, int], int], instruction: Instruction) -> _Step:
    operand = instruction.operand

    def step(stack: list[int], machine: Machine) -> None:
        stack[-1] = function(stack[-1], operand) & _MASK

    return step


def _constant(instruction: Instruction) -> _Step:
    value = instruction.operand
    return lambda stack, machine: stack.append(value)


def _register(instruction: Instruction) -> _Step:
    number = instruction.operand
    return lambda stack, machine: stack.append(machine.register(number) & _MASK)


def _reference(instruction: Instruction) -> _Step:
    size = REFERENCE_SIZES[instruction.op]

    def step(stack: list[int], machine: Machine) -> None:
        stack[-1] = int.from_bytes(fetch(machine, stack[-1], size, size), machine.byte_order)

    return step


def _pick(instruction: Instruction) -> _Step:
    index = -1 - instruction.operand
    return lambda stack, machine: stack.append(stack[index])


def _bury(depth: int, _: Instruction) -> _Step:
    """Move the top value below the `depth` values under it."""
    return lambda stack, machine: stack.insert(-depth, stack.pop())


def _pop(_: Instruction) -> _Step:
    def step(stack: list[int], machine: Machine) -> None:
        del stack[-1]

    return step


def _branch(instruction: Instruction) -> _Step:
    target = instruction.operand
    return lambda stack, machine: target if stack.pop() else None


def _jump(instruction: Instruction) -> _Step:
    target = _FINISHED if instruction.op is Op.END else instruction.operand
    return lambda stack, machine: target


def _printf(instruction: Instruction) -> _Step:
    def step(stack: list[int], machine: Machine) -> None:
        del stack[-2:]  # a function and a channel, which a stub is free to ignore
        arguments = [stack.pop() for _ in range(instruction.operand)]
        machine.output(printf.render(instruction.format, arguments, machine))

    return step


def _tracing(
    act: Callable[[list[int], TraceMachine, int], None], instruction: Instruction
) -> _Step:
    """Only a tracepoint's programs are decoded with these opcodes."""
    return lambda stack, machine: act(stack, cast(TraceMachine, machine), instruction.operand)


def _record_range(until_zero: bool, stack: list[int], machine: TraceMachine, _: int) -> None:
    length = stack.pop()
    machine.record_memory(stack.pop(), length, until_zero)


_TRACING: dict[Op, Callable[[list[int], TraceMachine, int], None]] = {
    Op.TRACE: partial(_record_range, False),
    Op.TRACENZ: partial(_record_range, True),
    **dict.fromkeys(
        (Op.TRACE_QUICK, Op.TRACE16),
        lambda stack, machine, length: machine.record_memory(stack[-1], length, False),
    ),
    Op.GETV: lambda stack, machine, number: stack.append(machine.variable(number)),
    Op.SETV: lambda stack, machine, number: machine.set_variable(number, stack[-1]),
    Op.TRACEV: lambda stack, machine, number: machine.record_variable(number),
}

# A shift by 64 or more moves every bit out, as in gdb's own arithmetic.
_ARITHMETIC: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV_SIGNED: lambda a, b: _divide(_signed(a), _signed(b)),
    Op.DIV_UNSIGNED: _divide,
    Op.REM_SIGNED: lambda a, b: _remainder(_signed(a), _signed(b)),
    Op.REM_UNSIGNED: _remainder,
    Op.LSH: lambda a, b: a << min(b, _BITS),
    Op.RSH_SIGNED: lambda a, b: _signed(a) >> b,
    Op.RSH_UNSIGNED: operator.rshift,
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
    Op.EQUAL: lambda a, b: 1 if a == b else 0,
    Op.LESS_SIGNED: lambda a, b: 1 if a ^ _SIGN < b ^ _SIGN else 0,
    Op.LESS_UNSIGNED: lambda a, b: 1 if a < b else 0,
}

_BUILDERS: dict[Op, Callable[[Instruction], _Step]] = {
    **{op: partial(_binary, function) for op, function in _ARITHMETIC.items()},
    **{op: partial(_tracing, act) for op, act in _TRACING.items()},
    **dict.fromkeys(CONSTANT_SIZES, _constant),
    **dict.fromkeys(REFERENCE_SIZES, _reference),
    Op.LOG_NOT: partial(_unary, lambda value, _: 0 if value else 1),
    Op.BIT_NOT: partial(_unary, lambda value, _: ~value),
    Op.EXT: partial(_unary, signed),
    Op.ZERO_EXT: partial(_unary, low_bits),
    Op.REG: _register,
    Op.DUP: _pick,
    Op.PICK: _pick,
    Op.SWAP: partial(_bury, 1),
    Op.ROT: partial(_bury, 2),
    Op.POP: _pop,
    Op.IF_GOTO: _branch,
    Op.GOTO: _jump,
    Op.END: _jump,
    Op.PRINTF: _printf,
}
