"""Copies of riscv64 instructions that work at another address, and borrow no register."""

from collections.abc import Iterator

from stub.targets.arch.bits import field
from stub.targets.arch.pads import NoPad, Origin
from stub.targets.arch.riscv64.encoding import Branch, Jump, decode
from stub.targets.arch.riscv64.registers import INTEGER_NAMES
from stub.targets.bytecode import low_bits, sign_extend
from stub.targets.pads.backend import Copied
from stub.targets.pads.listing import Listing
from stub.targets.pads.riscv64 import encoding as rv
from stub.targets.pads.riscv64.jumps import C_EBREAK, ILLEGAL, jump, skip_unless

_ECALL = 0x73
_LR, _SC = 2, 3
# Vendors' opcodes, some of which branch, and the marks of longer instructions.
_UNKNOWN_OPCODES = (0x0B, 0x2B, 0x5B, 0x7B, 0x6B, 0x1F, 0x3F, 0x5F, 0x7F)
_AUIPC_REACH = range(-(1 << 31) - 0x800, (1 << 31) - 0x800)


def relocate(listing: Listing, code: bytes, pc: int) -> Copied:
    instructions = list(_split(code))
    if reason := _refusal(instructions):
        raise NoPad(f"the instruction at {pc:#x} {reason}")
    instruction, size = instructions[0], _length(instructions[0])
    operation, rd = decode(code), field(instruction, 11, 7)
    if isinstance(operation, Jump) and operation.links:
        _call(listing, operation, rd if size == 4 else rv.RA, pc, pc + size)
        return Copied(size, is_call=True)
    if isinstance(operation, Jump) and operation.base is None:
        jump(listing, pc + operation.offset)
    elif isinstance(operation, Branch):
        # c.beqz and c.bnez differ in one bit, as beq and bne do.
        funct3 = field(instruction, 14, 12) if size == 4 else field(instruction, 13, 13)
        listing.emit(
            skip_unless(funct3, *map(INTEGER_NAMES.index, (operation.left, operation.right)))
        )
        listing.arrive(pc + operation.offset)
        jump(listing, pc + operation.offset)
    elif field(instruction, 6, 0) == rv.AUIPC and rd:
        _assign(listing, rd, pc + sign_extend(instruction & ~0xFFF, 32), then=Origin(pc + 4))
    else:
        listing.emit(code[:size])
    return Copied(size)


def _length(start: int) -> int:
    return 4 if start & 3 == 3 else 2


def _split(code: bytes) -> Iterator[int]:
    while code and len(code) >= (length := _length(code[0])):
        yield int.from_bytes(code[:length], "little")
        code = code[length:]


def _refusal(instructions: list[int]) -> str | None:
    if not instructions or field(first := instructions[0], 6, 0) in _UNKNOWN_OPCODES:
        return "is unknown"
    if first == _ECALL:
        return "is a system call"
    if first == C_EBREAK or first in ILLEGAL or first & 0x707F == rv.SYSTEM:
        return "is a trap"
    exclusives = [i for i in instructions if field(i, 6, 0) == rv.AMO and i >> 27 in (_LR, _SC)]
    if exclusives and (exclusives[0] == first or exclusives[0] >> 27 == _SC):
        return "is part of an atomic sequence"
    return None


def _call(listing: Listing, call: Jump, rd: int, pc: int, end: int) -> None:
    if call.base is None:
        target = pc + call.offset
        _assign(listing, rd, end, then=Origin(target, testing=target == listing.site))
        jump(listing, target)
        return
    base = INTEGER_NAMES.index(call.base)
    if base == rd:
        raise NoPad(f"the call at {pc:#x} overwrites its own operand")
    _assign(listing, rd, end, then=Origin(call.offset, pc_base=call.base))
    listing.emit(rv.encode(rv.JALR, 0, rv.ZERO, base, call.offset))


def _assign(listing: Listing, rd: int, address: int, then: Origin) -> None:
    """This takes two instructions. After the first, the original counts as done."""
    listing.link(address, lambda distance: rv.upper(rv.AUIPC, rd, distance), _AUIPC_REACH)
    listing.origin = then._replace(assigned=((listing.register_name(rd), low_bits(address, 64)),))
    listing.link(address, lambda distance: rv.encode(rv.OP_IMM, 0, rd, rd, distance + 4))
    listing.origin = then
