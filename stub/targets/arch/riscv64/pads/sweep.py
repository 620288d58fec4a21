"""Goes through riscv64 code in a straight line."""

from collections.abc import Iterator

from stub.targets.arch.pads.lines import Line, Role
from stub.targets.arch.riscv64 import decoder
from stub.targets.arch.riscv64 import encoding as rv
from stub.targets.bits import field

_NUMBER, _ARGUMENTS = 17, range(10, 16)
_NOPS = (0x0001, 0x00000013)
# These patterns are for `addi a7, zero, N` and `c.li a7, N`, where N is not negative.
_LI, _C_LI = (0x800FFFFF, 0x00000893), (0xFF83, 0x4881)


def sweep(code: bytes, pc: int) -> Iterator[Line]:
    offset = 0
    while offset < len(code):
        size = decoder.length(code[offset : offset + 4])
        yield (
            _line(code[offset : offset + size], pc + offset)
            if size
            else Line(pc + offset, Role.INVALID)
        )
        offset += size or 2


def _line(code: bytes, pc: int) -> Line:
    word = int.from_bytes(code, "little")
    if word in rv.ILLEGAL:
        return Line(pc, Role.INVALID)
    match decoder.decode(code):
        case decoder.Branch(offset):
            return Line(pc, Role.BRANCH, pc + offset)
        case decoder.Jump(links=True):
            return Line(pc, Role.CALL)
        case decoder.Jump(offset, None):
            return Line(pc, Role.JUMP, pc + offset)
        case decoder.Jump(_, base):
            return Line(pc, Role.RETURN if base == "ra" else Role.INDIRECT_JUMP)
    if code in (rv.ECALL, rv.EBREAK, rv.C_EBREAK):
        return Line(pc, Role.CALL)
    if word & _LI[0] == _LI[1]:
        return Line(pc, Role.NUMBER, word >> 20)
    if word & _C_LI[0] == _C_LI[1]:
        return Line(pc, Role.NUMBER, field(word, 6, 2))
    return Line(pc, _role_by_destination(word))


def _role_by_destination(word: int) -> Role:
    """Whatever can write to a7 names it in these bits. The short forms reach only x8 to x15."""
    if word in _NOPS:
        return Role.PADDING
    destination = field(word, 11, 7)
    if destination == _NUMBER or word & 0x7F in rv.CUSTOM:
        return Role.OTHER
    return Role.ARGUMENT if destination in _ARGUMENTS else Role.PLAIN
