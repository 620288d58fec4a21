"""Instruction formats."""

from stub.targets.arch.bits import field
from stub.targets.pads.listing import word

LOAD, OP_IMM, AUIPC, OP_IMM_32, STORE, AMO, OP, LUI = 0x03, 0x13, 0x17, 0x1B, 0x23, 0x2F, 0x33, 0x37
BRANCH, JALR, JAL, SYSTEM = 0x63, 0x67, 0x6F, 0x73
ZERO, RA, SP = range(3)
BEQ, BNE = range(2)

# The pieces of an immediate: lowest bit in the instruction, width, and lowest bit in the value.
Layout = tuple[tuple[int, int, int], ...]
S_TYPE: Layout = ((7, 5, 0), (25, 7, 5))
B_TYPE: Layout = ((8, 4, 1), (25, 6, 5), (7, 1, 11), (31, 1, 12))
J_TYPE: Layout = ((21, 10, 1), (20, 1, 11), (12, 8, 12), (31, 1, 20))


def scatter(value: int, layout: Layout) -> int:
    return sum(field(value, low + width - 1, low) << place for place, width, low in layout)


def encode(opcode: int, funct3: int, rd: int, rs1: int, rest: int) -> bytes:
    """`rest` is the top 12 bits: an immediate, or funct7 and rs2."""
    return word(opcode | rd << 7 | funct3 << 12 | rs1 << 15 | field(rest, 11, 0) << 20)


def two_sources(opcode: int, funct3: int, rs1: int, rs2: int, scattered: int) -> bytes:
    return word(opcode | funct3 << 12 | rs1 << 15 | rs2 << 20 | scattered)


def upper(opcode: int, rd: int, value: int) -> bytes:
    """Rounded so that adding the value's low 12 bits, which are signed, gives the value."""
    return word(opcode | rd << 7 | field(value + 0x800, 31, 12) << 12)
