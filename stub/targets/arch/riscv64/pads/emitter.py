"""Emits the instructions of compiled bytecode for riscv64."""

from stub.targets.arch.pads.backend import Emitter
from stub.targets.arch.pads.listing import Label
from stub.targets.arch.riscv64 import encoding as rv
from stub.targets.bits import signed, signed_range
from stub.targets.bytecode.opcodes import Op

_T0 = 5
_AMOSWAP_AQRL = 0b0000111
# The funct3 and funct7 fields of each operation. Its immediate form has the same funct3.
_FUNCTIONS = {
    Op.ADD: (0, 0),
    Op.SUB: (0, 0x20),
    Op.LSH: (1, 0),
    Op.LESS_SIGNED: (2, 0),
    Op.LESS_UNSIGNED: (3, 0),
    Op.BIT_XOR: (4, 0),
    Op.RSH_UNSIGNED: (5, 0),
    Op.RSH_SIGNED: (5, 0x20),
    Op.BIT_OR: (6, 0),
    Op.BIT_AND: (7, 0),
    Op.MUL: (0, 1),
    Op.DIV_SIGNED: (4, 1),
    Op.DIV_UNSIGNED: (5, 1),
    Op.REM_SIGNED: (6, 1),
    Op.REM_UNSIGNED: (7, 1),
}
_LOADS = {1: 4, 2: 5, 4: 6, 8: rv.DOUBLEWORD}


class Riscv64Emitter(Emitter):
    general = range(32)
    sp = rv.SP
    temporary = _T0
    scratch = (_T0,)
    # gp and tp must never be used, because a signal handler relies on their values.
    slots = range(31, 15, -1)

    def stack_address(self, target: int, offset: int) -> None:
        self._immediate(Op.ADD, target, rv.SP, offset)

    def constant(self, target: int, value: int) -> None:
        value, low = signed(value, 64), signed(value, 12)
        if value == low:
            self._immediate(Op.ADD, target, rv.ZERO, low)
        elif value in signed_range(32):
            addiw = rv.encode(rv.OP_IMM_32, 0, target, target, low)
            self.listing.emit(rv.upper(rv.LUI, target, value), addiw)
        else:
            self.constant(target, value - low >> 12)
            self.shift(Op.LSH, target, 12)
            self._immediate(Op.ADD, target, target, low)

    def move(self, target: int, source: int) -> None:
        self._immediate(Op.ADD, target, source, 0)

    def fetch(self, target: int, base: int, offset: int, size: int) -> None:
        self.listing.emit(rv.encode(rv.LOAD, _LOADS[size], target, base, offset))

    def store(self, source: int, base: int, offset: int, size: int) -> None:
        width, scattered = size.bit_length() - 1, rv.scatter(offset, rv.S_TYPE)
        self.listing.emit(rv.two_sources(rv.STORE, width, base, source, scattered))

    def publish(self, source: int, address: int) -> None:
        self._swap(rv.ZERO, source, address)

    def try_lock(self, busy: int, address: int) -> None:
        self._swap(busy, busy, address)

    def _swap(self, target: int, source: int, address: int) -> None:
        rest = _AMOSWAP_AQRL << 5 | source
        self.listing.emit(rv.encode(rv.AMO, rv.DOUBLEWORD, target, address, rest))

    def binary(self, op: Op, target: int, source: int) -> None:
        if op is Op.EQUAL:
            self.binary(Op.BIT_XOR, target, source)
            self._immediate(Op.LESS_UNSIGNED, target, target, 1)
        else:
            funct3, funct7 = _FUNCTIONS[op]
            self.listing.emit(rv.encode(rv.OP, funct3, target, target, funct7 << 5 | source))

    def shift(self, op: Op, target: int, count: int) -> None:
        self._immediate(op, target, target, _FUNCTIONS[op][1] << 5 | count)

    def branch(self, register: int, label: Label, *, if_zero: bool) -> None:
        self.listing.emit(rv.skip_unless(rv.BEQ if if_zero else rv.BNE, register, rv.ZERO))
        self.listing.jump(label)

    def _immediate(self, op: Op, target: int, source: int, value: int) -> None:
        self.listing.emit(rv.encode(rv.OP_IMM, _FUNCTIONS[op][0], target, source, value))
