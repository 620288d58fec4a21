"""Goes through aarch64 code in a straight line."""

import struct
from collections.abc import Iterator

from stub.targets.arch.aarch64 import encoding as a64
from stub.targets.arch.pads.lines import Line, Role
from stub.targets.bits import field

_NUMBER, _ARGUMENTS = 8, range(6)
_NOP = 0xD503201F
_MOVZ = (0x7FE00000, 0x52800000)
_BY_REGISTER = (0xFE000000, 0xD6000000)
_BY_REGISTER_ROLES = {0: Role.INDIRECT_JUMP, 1: Role.CALL}
_UNALLOCATED = ((0x9E000000, 0), (0x1A000000, 0x02000000))
# These compute a value from an immediate or from registers, and write only the register in 4:0.
_ARITHMETIC = ((0x1C000000, 0x10000000), (0x0E000000, 0x0A000000))
# A load of one general register with an unsigned offset writes only that register too.
_SIMPLE_TRANSFER = (0x3F000000, 0x39000000)


def sweep(code: bytes, pc: int) -> Iterator[Line]:
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        yield _line(word, pc + 4 * index)


def _line(word: int, pc: int) -> Line:
    if a64.matches(word, a64.BL, a64.EXCEPTION):
        return Line(pc, Role.CALL)
    if bits := a64.distance_field(word):
        role = Role.JUMP if a64.matches(word, a64.B) else Role.BRANCH
        return Line(pc, role, a64.target(word, pc, *bits))
    if a64.matches(word, _BY_REGISTER):
        return Line(pc, _BY_REGISTER_ROLES.get(field(word, 23, 21), Role.RETURN))
    if a64.matches(word, _MOVZ) and word & 31 == _NUMBER:
        return Line(pc, Role.NUMBER, field(word, 20, 5))
    if a64.matches(word, *_ARITHMETIC, _SIMPLE_TRANSFER) and word & 31 != _NUMBER:
        return Line(pc, Role.ARGUMENT if word & 31 in _ARGUMENTS else Role.PLAIN)
    if a64.matches(word, *_UNALLOCATED):
        return Line(pc, Role.INVALID)
    return Line(pc, Role.PADDING if word == _NOP else Role.OTHER)
