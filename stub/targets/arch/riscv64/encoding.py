"""RISC-V's opcodes and instruction formats, for both decoding and emitting."""

from collections.abc import Mapping, Sequence

from stub.targets.bits import field, pack32

LOAD, OP_IMM, AUIPC, OP_IMM_32, STORE, AMO, OP, LUI = 0x03, 0x13, 0x17, 0x1B, 0x23, 0x2F, 0x33, 0x37
LOAD_FP, MISC_MEM, STORE_FP, BRANCH, JALR, JAL, SYSTEM = 0x07, 0x0F, 0x27, 0x63, 0x67, 0x6F, 0x73
# The opcodes that are left to vendors.
CUSTOM = (0x0B, 0x2B, 0x5B, 0x7B)
ECALL, EBREAK, C_EBREAK = map(bytes.fromhex, ("73000000", "73001000", "0290"))
ZERO, RA, SP = range(3)
BEQ, BNE, DOUBLEWORD = 0, 1, 3  # values of funct3
# Compressed encodings that are illegal in RV64GC, and stay so with Zcb and Zcmop.
ILLEGAL = frozenset(
    (
        *range(0x0000, 0x0020, 4),  # c.addi4spn of 0
        *range(0x9000, 0xA000, 4),  # the half of a free opcode that Zcb does not use
        *(base | n for base in (0x2001, 0x3001) for n in range(0, 0x80, 4)),  # c.addiw to x0
        *(0x6001 | rd << 7 for rd in range(2, 32) if rd > 15 or rd % 2 == 0),  # c.lui of 0
        # c.lwsp and c.ldsp to x0
        *(base | n for base in (0x4002, 0x5002, 0x6002, 0x7002) for n in range(0, 0x80, 4)),
        0x8002,  # c.jr x0
    )
)

# Where an instruction holds an immediate, in the manual's notation. Each key is a bit of the
# instruction, and its value lists the bits of the immediate that lie from there downwards.
Layout = Mapping[int, Sequence[int]]
S_TYPE: Layout = {31: range(11, 4, -1), 11: range(4, -1, -1)}
B_TYPE: Layout = {31: (12, 10, 9, 8, 7, 6, 5), 11: (4, 3, 2, 1, 11)}
J_TYPE: Layout = {31: (20, *range(10, 0, -1), 11, *range(19, 11, -1))}


def gather(word: int, layout: Layout) -> int:
    runs = layout.items()
    return sum((word >> top - n & 1) << bit for top, bits in runs for n, bit in enumerate(bits))


def scatter(value: int, layout: Layout) -> int:
    runs = layout.items()
    return sum((value >> bit & 1) << top - n for top, bits in runs for n, bit in enumerate(bits))


def encode(opcode: int, funct3: int, rd: int, rs1: int, rest: int) -> bytes:
    """`rest` is the top 12 bits: an immediate, or funct7 and rs2."""
    return pack32(opcode | rd << 7 | funct3 << 12 | rs1 << 15 | field(rest, 11, 0) << 20)


def two_sources(opcode: int, funct3: int, rs1: int, rs2: int, scattered: int) -> bytes:
    return pack32(opcode | funct3 << 12 | rs1 << 15 | rs2 << 20 | scattered)


def upper(opcode: int, rd: int, value: int) -> bytes:
    """`lui` or `auipc`, rounded so that adding the signed low 12 bits of `value` gives `value`."""
    return pack32(opcode | rd << 7 | field(value + 0x800, 31, 12) << 12)


def encode_jump(distance: int) -> bytes:
    return pack32(JAL | scatter(distance, J_TYPE))


def skip_unless(funct3: int, rs1: int, rs2: int) -> bytes:
    """A branch over the next four bytes, which is taken unless the condition `funct3` holds."""
    return two_sources(BRANCH, funct3 ^ 1, rs1, rs2, scatter(8, B_TYPE))
