"""The instruction set, as data. Stack values are 64 bits wide on every CPU."""

from enum import IntEnum
from typing import NamedTuple


class Op(IntEnum):
    ADD = 0x02
    SUB = 0x03
    MUL = 0x04
    DIV_SIGNED = 0x05
    DIV_UNSIGNED = 0x06
    REM_SIGNED = 0x07
    REM_UNSIGNED = 0x08
    LSH = 0x09
    RSH_SIGNED = 0x0A
    RSH_UNSIGNED = 0x0B
    TRACE = 0x0C
    TRACE_QUICK = 0x0D
    LOG_NOT = 0x0E
    BIT_AND = 0x0F
    BIT_OR = 0x10
    BIT_XOR = 0x11
    BIT_NOT = 0x12
    EQUAL = 0x13
    LESS_SIGNED = 0x14
    LESS_UNSIGNED = 0x15
    EXT = 0x16
    REF8 = 0x17
    REF16 = 0x18
    REF32 = 0x19
    REF64 = 0x1A
    IF_GOTO = 0x20
    GOTO = 0x21
    CONST8 = 0x22
    CONST16 = 0x23
    CONST32 = 0x24
    CONST64 = 0x25
    REG = 0x26
    END = 0x27
    DUP = 0x28
    POP = 0x29
    ZERO_EXT = 0x2A
    SWAP = 0x2B
    GETV = 0x2C
    SETV = 0x2D
    TRACEV = 0x2E
    TRACENZ = 0x2F
    TRACE16 = 0x30
    PICK = 0x32
    ROT = 0x33
    PRINTF = 0x34


class Shape(NamedTuple):
    """An opcode's operand size and stack effect. PICK and PRINTF use `operand` more values."""

    operand_size: int
    pops: int
    pushes: int


JUMPS = (Op.IF_GOTO, Op.GOTO)
RECORDING = (Op.TRACE, Op.TRACE_QUICK, Op.TRACE16, Op.TRACENZ, Op.TRACEV)
VARIABLES = (Op.GETV, Op.SETV, Op.TRACEV)
REFERENCE_SIZES = {Op.REF8: 1, Op.REF16: 2, Op.REF32: 4, Op.REF64: 8}
CONSTANT_SIZES = {Op.CONST8: 1, Op.CONST16: 2, Op.CONST32: 4, Op.CONST64: 8}
DIVISIONS = (Op.DIV_SIGNED, Op.DIV_UNSIGNED, Op.REM_SIGNED, Op.REM_UNSIGNED)
SHIFTS = (Op.LSH, Op.RSH_SIGNED, Op.RSH_UNSIGNED)
_LOGIC = (Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.EQUAL, Op.LESS_SIGNED, Op.LESS_UNSIGNED)
BINARY = (Op.ADD, Op.SUB, Op.MUL, *DIVISIONS, *SHIFTS, *_LOGIC)

SHAPES = {
    **dict.fromkeys(BINARY, Shape(0, 2, 1)),
    **dict.fromkeys((Op.LOG_NOT, Op.BIT_NOT, *REFERENCE_SIZES), Shape(0, 1, 1)),
    **{op: Shape(size, 0, 1) for op, size in CONSTANT_SIZES.items()},
    **dict.fromkeys((Op.EXT, Op.ZERO_EXT, Op.TRACE_QUICK), Shape(1, 1, 1)),
    **dict.fromkeys((Op.TRACE, Op.TRACENZ), Shape(0, 2, 0)),
    Op.IF_GOTO: Shape(2, 1, 0),
    Op.GOTO: Shape(2, 0, 0),
    Op.REG: Shape(2, 0, 1),
    Op.END: Shape(0, 0, 0),
    Op.DUP: Shape(0, 1, 2),
    Op.POP: Shape(0, 1, 0),
    Op.SWAP: Shape(0, 2, 2),
    Op.PICK: Shape(1, 1, 2),
    Op.ROT: Shape(0, 3, 3),
    Op.PRINTF: Shape(1, 2, 0),
    Op.TRACE16: Shape(2, 1, 1),
    Op.GETV: Shape(2, 0, 1),
    Op.SETV: Shape(2, 1, 1),
    Op.TRACEV: Shape(2, 0, 0),  # the manual has it push a value, but gdb's code expects none
}

# Opcodes that gdb defines and trapline does not run, with what they are for.
UNSUPPORTED = dict.fromkeys((0x01, 0x1B, 0x1C, 0x1D, 0x1E, 0x1F), "floating point")
UNSUPPORTED_IN_BREAKPOINTS: dict[int, str] = {
    **UNSUPPORTED,
    **dict.fromkeys(RECORDING, "tracing in a breakpoint"),
    **dict.fromkeys(VARIABLES, "trace state variables in a breakpoint"),
}
