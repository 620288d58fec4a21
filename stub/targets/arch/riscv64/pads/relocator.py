"""Copies of riscv64 instructions that work at another address, and borrow no register."""

from collections.abc import Iterator

from stub.targets.arch.instructions import is_in_sequence
from stub.targets.arch.pads import NoPad, Origin, backend
from stub.targets.arch.pads.listing import Listing
from stub.targets.arch.riscv64 import decoder, registers
from stub.targets.arch.riscv64 import encoding as rv
from stub.targets.bits import field, low_bits, signed

# Some of the vendors' instructions branch. 0x6B is reserved.
_UNKNOWN_OPCODES = (*rv.CUSTOM, 0x6B)
_AUIPC_REACH = range(-(1 << 31) - 0x800, (1 << 31) - 0x800)


def relocate(listing: Listing, code: bytes, pc: int) -> backend.Copied:
    instructions = list(_split(code))
    if reason := _refusal(instructions):
        raise NoPad(f"the instruction at {pc:#x} {reason}")
    instruction, size = int.from_bytes(instructions[0], "little"), len(instructions[0])
    operation, rd = decoder.decode(code), field(instruction, 11, 7)
    if isinstance(operation, decoder.Jump) and operation.links:
        _call(listing, operation, rd if size == 4 else rv.RA, pc, pc + size)
        return backend.Copied(size, is_call=True)
    if isinstance(operation, decoder.Jump) and operation.base is None:
        listing.jump(pc + operation.offset)
    elif isinstance(operation, decoder.Branch):
        # c.beqz and c.bnez differ in one bit, as beq and bne do.
        funct3 = field(instruction, 14, 12) if size == 4 else field(instruction, 13, 13)
        left, right = map(registers.INTEGER_NAMES.index, (operation.left, operation.right))
        listing.emit(rv.skip_unless(funct3, left, right))
        listing.leave(pc + operation.offset)
    elif field(instruction, 6, 0) == rv.AUIPC and rd:
        _assign(listing, rd, pc + signed(instruction & ~0xFFF, 32), then=Origin(pc + 4))
    else:
        listing.emit(code[:size])
    return backend.Copied(size)


def _split(code: bytes) -> Iterator[bytes]:
    while size := decoder.length(code):
        yield code[:size]
        code = code[size:]


def _refusal(instructions: list[bytes]) -> str | None:
    if not instructions or len(first := instructions[0]) > 4 or first[0] & 0x7F in _UNKNOWN_OPCODES:
        return "is unknown"
    if first == rv.ECALL:
        return "is a system call"
    word = int.from_bytes(first, "little")
    if first == rv.C_EBREAK or word in rv.ILLEGAL or word & 0x707F == rv.SYSTEM:
        return "is a trap"
    if is_in_sequence(instructions, decoder.is_load_reserved, decoder.is_store_conditional):
        return "is part of an atomic sequence"
    return None


def _call(listing: Listing, call: decoder.Jump, rd: int, pc: int, end: int) -> None:
    if call.base is None:
        target = pc + call.offset
        _assign(listing, rd, end, then=Origin(target, testing=target == listing.site))
        listing.jump(target)
        return
    base = registers.INTEGER_NAMES.index(call.base)
    if base == rd:
        raise NoPad(f"the call at {pc:#x} overwrites its own operand")
    _assign(listing, rd, end, then=Origin(call.offset, pc_base=call.base))
    listing.emit(rv.encode(rv.JALR, 0, rv.ZERO, base, call.offset))


def _assign(listing: Listing, rd: int, address: int, then: Origin) -> None:
    """Load an address in two instructions. A rollback between them finishes the job."""
    listing.link(address, lambda distance: rv.upper(rv.AUIPC, rd, distance), _AUIPC_REACH)
    listing.origin = then._replace(assigned=((registers.INTEGER_NAMES[rd], low_bits(address, 64)),))
    listing.link(address, lambda distance: rv.encode(rv.OP_IMM, 0, rd, rd, distance + 4))
    listing.origin = then
