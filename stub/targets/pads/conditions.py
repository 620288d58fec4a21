"""Compiles bytecode to an emitter's operations, for any CPU.

Each place on the bytecode's stack has its own register. A constant is loaded only when needed.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from stub.targets.arch.pads import NoPad
from stub.targets.arch.pads.listing import Label
from stub.targets.bytecode import BytecodeError, Machine, interpret, opcodes
from stub.targets.bytecode.decode import Instruction, Program
from stub.targets.bytecode.opcodes import BINARY, DIVISIONS, JUMPS, SHAPES, SHIFTS, Op
from stub.targets.pads.frame import Frame

_BITS = 64
_ARITHMETIC = (*BINARY, Op.LOG_NOT, Op.BIT_NOT, Op.EXT, Op.ZERO_EXT)


class ConditionCompiler:
    """If an expression fails, the code goes to `stop`, and the interpreter then finds the error."""

    def __init__(self, frame: Frame, stop: Label) -> None:
        self._frame = frame
        self._emitter = frame.emitter
        self._listing = frame.emitter.listing
        self._stop = stop
        # Each entry is a constant that is not loaded yet, or None for a value in its register.
        self._stack: list[int | None] = []

    def compile(self, program: Program, if_true: Label | None) -> None:
        """The code goes to `if_true`, if given, when the value is not 0. Else it falls through."""
        instructions = program.instructions
        labels = {i.operand: Label() for i in instructions if i.op in JUMPS}
        done = Label()
        self._stack = []
        for index, instruction in enumerate(instructions):
            op, operand, depth, _ = instruction
            if index in labels:
                self._settle()
                self._listing.place(labels[index])
                self._stack = [None] * depth
            if op in JUMPS:
                if operand <= index:
                    raise NoPad("the condition has a loop")
                self._go(op, labels[operand])
            elif op is Op.END:
                self._end(if_true, done if index + 1 < len(instructions) else None)
            elif not self._fold(instruction):
                self._compute(op, operand)
        self._listing.place(done)

    def _go(self, op: Op, label: Label) -> None:
        self._settle()
        if op is Op.IF_GOTO:
            self._emitter.branch(self._pop(), label, if_zero=False)
        else:
            self._listing.jump(label)

    def _end(self, if_true: Label | None, done: Label | None) -> None:
        if if_true and self._stack:
            self._emitter.branch(self._pop(), if_true, if_zero=False)
        elif if_true:
            self._listing.jump(self._stop)
        self._stack = []
        if done:
            self._listing.jump(done)

    def _fold(self, instruction: Instruction) -> bool:
        """Have the interpreter do arithmetic on constants."""
        count = SHAPES[instruction.op].pops
        if instruction.op not in _ARITHMETIC or None in self._stack[-count:]:
            return False
        pushes = (Instruction(Op.CONST64, v or 0, n) for n, v in enumerate(self._stack[-count:]))
        program = Program((*pushes, instruction, Instruction(Op.END, 0, 1)), count)
        with suppress(BytecodeError):
            self._stack[-count:] = [interpret.evaluate(program, cast(Machine, None))]
            return True
        return False

    def _compute(self, op: Op, operand: int) -> None:
        if op in opcodes.CONSTANT_SIZES:
            self._stack.append(operand)
        elif op in opcodes.REFERENCE_SIZES:
            top = self._register(-1)
            self._emitter.fetch(top, top, 0, opcodes.REFERENCE_SIZES[op])
        elif op is Op.REG:
            self._frame.read(self._push(), operand)
        elif op in BINARY:
            self._binary(op)
        elif op in _ARITHMETIC:
            self._unary(op, operand)
        elif op in (Op.DUP, Op.PICK):
            source = self._register(-1 - operand)
            self._emitter.move(self._push(), source)
        elif op in (Op.SWAP, Op.ROT):
            self._bury(SHAPES[op].pops)
        elif op is Op.POP:
            self._stack.pop()
        else:
            raise NoPad(f"the condition uses '{op.name.lower()}'")

    def _unary(self, op: Op, bits: int) -> None:
        target = self._register(-1)
        if op is Op.LOG_NOT:
            self._emitter.apply(Op.EQUAL, target, 0)
        elif op is Op.BIT_NOT:
            self._emitter.apply(Op.BIT_XOR, target, -1)
        elif bits == 0:
            self._stack[-1] = 0
        elif bits < _BITS:
            back = Op.RSH_SIGNED if op is Op.EXT else Op.RSH_UNSIGNED
            self._emitter.shift(Op.LSH, target, _BITS - bits)
            self._emitter.shift(back, target, _BITS - bits)

    def _binary(self, op: Op) -> None:
        target, value = self._register(-2), self._stack[-1]
        if value is not None and _needs_no_check(op, value):
            self._stack.pop()
            (self._emitter.shift if op in SHIFTS else self._emitter.apply)(op, target, value)
            return
        source = self._pop()
        if op in DIVISIONS:
            self._emitter.branch(source, self._stop, if_zero=True)
        self._emitter.binary(op, target, source)
        if op in SHIFTS:
            self._shift_out(op, target, source)

    def _shift_out(self, op: Op, target: int, count: int) -> None:
        """A CPU shifts modulo 64, but in bytecode a larger count moves every bit out."""
        self._emitter.apply(Op.LESS_UNSIGNED, count, _BITS)
        if op is Op.RSH_SIGNED:
            self._emitter.apply(Op.SUB, count, 1)  # 0, or else 63 modulo 64
            self._emitter.binary(op, target, count)
        else:
            self._emitter.binary(Op.MUL, target, count)

    def _bury(self, count: int) -> None:
        """Move the top value to the bottom of the top `count`."""
        chain = [self._register(-1 - n) for n in range(count)]
        temporary = self._emitter.temporary
        for target, source in zip((temporary, *chain), (*chain, temporary), strict=True):
            self._emitter.move(target, source)

    def _register(self, index: int) -> int:
        """Return the register of a value on the stack, loading the value first if need be."""
        register = self._emitter.slots[index % len(self._stack)]
        if (value := self._stack[index]) is not None:
            self._emitter.constant(register, value)
            self._stack[index] = None
        return register

    def _push(self) -> int:
        self._stack.append(None)
        return self._register(-1)

    def _pop(self) -> int:
        register = self._register(-1)
        self._stack.pop()
        return register

    def _settle(self) -> None:
        """Put every value in its register, where paths that meet expect it."""
        for index in range(len(self._stack)):
            self._register(index)


def _needs_no_check(op: Op, right: int) -> bool:
    return right < _BITS if op in SHIFTS else right != 0 or op not in DIVISIONS


def compile_conditions(conditions: Sequence[Program], frame: Frame, stop: Label) -> None:
    for program in conditions:
        ConditionCompiler(frame, stop).compile(program, if_true=stop)
