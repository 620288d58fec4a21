"""Decodes and checks an expression, so that the interpreter and the compiler can trust it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from stub.targets.bytecode import BytecodeError
from stub.targets.bytecode.opcodes import JUMPS, SHAPES, UNSUPPORTED, UNSUPPORTED_IN_BREAKPOINTS, Op
from stub.targets.bytecode.printf import Format, parse_format

MAX_LENGTH = 16384
MAX_DEPTH = 256


class Instruction(NamedTuple):
    op: Op
    # For a jump, the index of an instruction. For PRINTF, the number of arguments.
    operand: int
    # How many values are on the stack before it runs: the same on every path.
    depth: int
    format: Format = ()


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """The reachable instructions. No path underflows the stack or runs past the last of them."""

    instructions: tuple[Instruction, ...]
    max_depth: int


class _Encoded(NamedTuple):
    op: Op
    operand: int
    format: Format
    end: int


@lru_cache(maxsize=1024)
def decode(code: bytes, tracing: bool = False) -> Program:
    """Check an expression. Cached, because gdb sends every condition again at each resume."""
    if not code:
        raise BytecodeError("the expression is empty")
    if len(code) > MAX_LENGTH:
        raise BytecodeError(f"the expression has {len(code)} bytes: the limit is {MAX_LENGTH}")
    unsupported = UNSUPPORTED if tracing else UNSUPPORTED_IN_BREAKPOINTS
    encoded, offset = {}, 0
    while offset < len(code):
        encoded[offset] = _parse(code, offset, _opcode(code[offset], offset, unsupported))
        offset = encoded[offset].end
    depths = _stack_depths(encoded)
    indices = {offset: index for index, offset in enumerate(sorted(depths))}
    instructions = []
    for offset in indices:
        op, operand, text, _ = encoded[offset]
        operand = indices[operand] if op in JUMPS else operand
        instructions.append(Instruction(op, operand, depths[offset], text))
    return Program(tuple(instructions), max(depths.values()))


def _parse(code: bytes, offset: int, op: Op) -> _Encoded:
    end = offset + 1

    def take(count: int) -> bytes:
        nonlocal end
        end += count
        if end > len(code):
            raise BytecodeError(f"{_name(op, offset)} is cut short")
        return code[end - count : end]

    operand = int.from_bytes(take(SHAPES[op].operand_size), "big")
    if op is Op.EXT and operand == 0:
        raise BytecodeError(f"{_name(op, offset)} extends from zero bits")
    text: Format = ()
    if op is Op.PRINTF:
        text = parse_format(take(int.from_bytes(take(2), "big")), operand)
    return _Encoded(op, operand, text, end)


def _opcode(byte: int, offset: int, unsupported: Mapping[int, str]) -> Op:
    if byte in unsupported:
        raise BytecodeError(
            f"opcode {byte:#04x} at offset {offset}: no support for {unsupported[byte]}"
        )
    if byte not in SHAPES:
        raise BytecodeError(f"unknown opcode {byte:#04x} at offset {offset}")
    return Op(byte)


def _stack_depths(encoded: dict[int, _Encoded]) -> dict[int, int]:
    """Follow every path, and give the depth before each instruction that one reaches."""
    depths = {0: 0}
    pending = [0]
    while pending:
        offset = pending.pop()
        depth = _depth_after(encoded[offset], offset, depths[offset])
        for successor in _successors(encoded, offset):
            if successor not in depths:
                depths[successor] = depth
                pending.append(successor)
            elif depths[successor] != depth:
                raise BytecodeError(f"paths reach offset {successor} with different stack depths")
    return depths


def _depth_after(instruction: _Encoded, offset: int, depth: int) -> int:
    op = instruction.op
    _, pops, pushes = SHAPES[op]
    if op in (Op.PICK, Op.PRINTF):
        pops += instruction.operand
    if op is Op.PICK:
        pushes += instruction.operand
    if pops > depth:
        raise BytecodeError(f"{_name(op, offset)} needs {pops} on the stack and finds {depth}")
    depth += pushes - pops
    if depth > MAX_DEPTH:
        raise BytecodeError(f"{_name(op, offset)} passes the stack limit of {MAX_DEPTH} values")
    return depth


def _successors(encoded: dict[int, _Encoded], offset: int) -> list[int]:
    op, operand, _, end = encoded[offset]
    successors = []
    if op in JUMPS:
        if operand not in encoded:
            raise BytecodeError(f"{_name(op, offset)} jumps to {operand}: no instruction is there")
        successors.append(operand)
    if op not in (Op.GOTO, Op.END):
        if end not in encoded:
            raise BytecodeError(f"the expression has no 'end' after {_name(op, offset)}")
        successors.append(end)
    return successors


def _name(op: Op, offset: int) -> str:
    return f"'{op.name.lower()}' at offset {offset}"
