"""Emits the instructions of compiled bytecode for aarch64."""

from stub.targets.arch.pads import SavedFlags, backend
from stub.targets.arch.pads.listing import Label
from stub.targets.bits import field, pack32
from stub.targets.bytecode.opcodes import Op

_SP = _ZR = 31
_TEMPORARY, _QUOTIENT = 16, 17

_ADD_IMMEDIATE, _SUB_IMMEDIATE = 0x91000000, 0xD1000000
_STURB, _LDURB, _SCALED = 0x38000000, 0x38400000, 1 << 24
_LDXR, _STXR, _STLR, _DMB_ISH = 0xC85F7C00, 0xC8007C00, 0xC89FFC00, 0xD5033BBF
_MRS_NZCV, _MSR_NZCV = 0xD53B4200, 0xD51B4200
_MOVN, _MOVZ, _MOVK = 0x92800000, 0xD2800000, 0xF2800000
_SUBS, _CSINC, _MSUB = 0xEB000000, 0x9A800400, 0x9B008000
_SBFM, _UBFM = 0x93400000, 0xD3400000
_CBZ, _CBNZ = 0xB4000000, 0xB5000000
_LDR_LITERAL = 0x58000000

_PLAIN = {
    Op.ADD: 0x8B000000,
    Op.SUB: 0xCB000000,
    Op.MUL: 0x9B007C00,
    Op.DIV_SIGNED: 0x9AC00C00,
    Op.DIV_UNSIGNED: 0x9AC00800,
    Op.LSH: 0x9AC02000,
    Op.RSH_UNSIGNED: 0x9AC02400,
    Op.RSH_SIGNED: 0x9AC02800,
    Op.BIT_AND: 0x8A000000,
    Op.BIT_OR: 0xAA000000,
    Op.BIT_XOR: 0xCA000000,
}
_REMAINDERS = {Op.REM_SIGNED: Op.DIV_SIGNED, Op.REM_UNSIGNED: Op.DIV_UNSIGNED}
# The condition code under which each comparison is false: ne, ge and hs.
_OPPOSITES = {Op.EQUAL: 1, Op.LESS_SIGNED: 10, Op.LESS_UNSIGNED: 2}
_FLAG_BITS = tuple((bit, bit) for bit in range(28, 32))


def _access(opcode: int, offset: int, size: int) -> int:
    opcode |= size.bit_length() - 1 << 30
    if offset < 0 or offset % size:
        return opcode | field(offset, 8, 0) << 12
    return opcode | _SCALED | offset // size << 10


class Aarch64Emitter(backend.Emitter):
    general = range(31)
    sp = _SP
    temporary = _TEMPORARY
    scratch = (_TEMPORARY, _QUOTIENT)
    slots = range(15, -1, -1)

    def save_flags(self, offset: int) -> SavedFlags:
        self._emit(_MRS_NZCV, _TEMPORARY)
        self.save(_TEMPORARY, offset)
        return SavedFlags("cpsr", offset, _FLAG_BITS)

    def restore_flags(self, offset: int) -> None:
        self.restore(_TEMPORARY, offset)
        self._emit(_MSR_NZCV, _TEMPORARY)

    def stack_address(self, target: int, offset: int) -> None:
        opcode = _SUB_IMMEDIATE if offset < 0 else _ADD_IMMEDIATE
        self._emit(opcode | abs(offset) << 10, target, _SP)

    def constant(self, target: int, value: int) -> None:
        first, *others = (field(value, 16 * n + 15, 16 * n) for n in range(4))
        opcode, filler = (_MOVN, 0xFFFF) if value >> 63 else (_MOVZ, 0)
        self._emit(opcode | (first ^ filler) << 5, target)
        for position, part in enumerate(others, 1):
            if part != filler:
                self._emit(_MOVK | position << 21 | part << 5, target)

    def literal(self, target: int, value: int) -> None:
        """Like `constant`, but in one instruction."""
        self._refer(_LDR_LITERAL | target, self.listing.literal(value))

    def move(self, target: int, source: int) -> None:
        self._emit(_PLAIN[Op.BIT_OR], target, _ZR, source)

    def fetch(self, target: int, base: int, offset: int, size: int) -> None:
        self._emit(_access(_LDURB, offset, size), target, base)

    def store(self, source: int, base: int, offset: int, size: int) -> None:
        self._emit(_access(_STURB, offset, size), source, base)

    def publish(self, source: int, address: int) -> None:
        self._emit(_STLR, source, address)

    def try_lock(self, busy: int, address: int) -> None:
        self._emit(_LDXR, _QUOTIENT, address)
        self._emit(_CBNZ | 2 << 5, _QUOTIENT)  # past the store
        self._emit(_STXR, address, address, busy)
        self.listing.emit(pack32(_DMB_ISH))

    def binary(self, op: Op, target: int, source: int) -> None:
        if op in _PLAIN:
            self._emit(_PLAIN[op], target, target, source)
        elif op in _REMAINDERS:
            self._emit(_PLAIN[_REMAINDERS[op]], _QUOTIENT, target, source)
            self._emit(_MSUB | target << 10, target, _QUOTIENT, source)
        else:
            self._emit(_SUBS, _ZR, target, source)
            self._emit(_CSINC | _OPPOSITES[op] << 12, target, _ZR, _ZR)

    def shift(self, op: Op, target: int, count: int) -> None:
        rotation, top = (-count % 64, 63 - count) if op is Op.LSH else (count, 63)
        self._emit((_SBFM if op is Op.RSH_SIGNED else _UBFM) | top << 10, target, target, rotation)

    def branch(self, register: int, label: Label, *, if_zero: bool) -> None:
        self._refer((_CBZ if if_zero else _CBNZ) | register, label)

    def _refer(self, opcode: int, label: Label) -> None:
        self.listing.link(label, lambda distance: pack32(opcode | field(distance, 20, 2) << 5))

    def _emit(self, opcode: int, rd: int, rn: int = 0, rm: int = 0) -> None:
        self.listing.emit(pack32(opcode | rm << 16 | rn << 5 | rd))
