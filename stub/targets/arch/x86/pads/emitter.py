"""Emits the instructions of compiled bytecode for x86-64."""

from stub.targets.arch.pads import SavedFlags, backend
from stub.targets.arch.pads.listing import Label
from stub.targets.arch.x86.pads.jumps import jump_if
from stub.targets.bits import pack32, signed, signed_range
from stub.targets.bytecode.opcodes import Op

_RAX, _RCX, _RDX, _RBX, _RSP, _RBP, _RSI, _RDI = range(8)
_ZERO, _NOT_ZERO = 4, 5

_PLAIN = {
    Op.ADD: b"\x03",
    Op.SUB: b"\x2b",
    Op.MUL: b"\x0f\xaf",
    Op.BIT_AND: b"\x23",
    Op.BIT_OR: b"\x0b",
    Op.BIT_XOR: b"\x33",
}
_CONDITIONS = {Op.EQUAL: _ZERO, Op.LESS_SIGNED: 0xC, Op.LESS_UNSIGNED: 2}
_SHIFTS = {Op.LSH: 4, Op.RSH_UNSIGNED: 5, Op.RSH_SIGNED: 7}
_LOADS = {1: b"\x0f\xb6", 2: b"\x0f\xb7", 4: b"\x8b", 8: b"\x8b"}
# `lahf` puts CF, PF, AF, ZF and SF in ah, and `seto` puts OF in al.
_FLAG_BITS = (*((8 + bit, bit) for bit in (0, 2, 4, 6, 7)), (0, 11))


def _rex(register: int, other: int, wide: bool = True) -> bytes:
    return bytes([(0x48 if wide else 0x40) | register >> 3 << 2 | other >> 3])


def _direct(opcode: bytes, register: int, other: int) -> bytes:
    return _rex(register, other) + opcode + bytes([0xC0 | (register & 7) << 3 | other & 7])


def _memory(opcode: bytes, register: int, base: int, offset: int, wide: bool = True) -> bytes:
    short = offset in signed_range(8)
    modrm = bytes([(0x40 if short else 0x80) | (register & 7) << 3 | base & 7])
    sib = b"\x24" if base & 7 == _RSP else b""
    return _rex(register, base, wide) + opcode + modrm + sib + pack32(offset)[: 1 if short else 4]


class X86Emitter(backend.Emitter):
    general = (_RAX, _RBX, _RCX, _RDX, _RSI, _RDI, _RBP, _RSP, *range(8, 16))
    sp = _RSP
    temporary = _RCX
    scratch = (_RAX, _RCX, _RDX)
    slots = (*range(11, 7, -1), _RSI, _RDI, *range(12, 16), _RBX, _RBP)

    def save_flags(self, offset: int) -> SavedFlags:
        self.listing.emit(b"\x9f", b"\x0f\x90\xc0")  # lahf; seto al
        self.save(_RAX, offset)
        return SavedFlags("eflags", offset, _FLAG_BITS)

    def restore_flags(self, offset: int) -> None:
        self.restore(_RAX, offset)
        self.listing.emit(b"\x04\x7f", b"\x9e")  # add al, 127, which overflows if al is 1; sahf

    def stack_address(self, target: int, offset: int) -> None:
        self.listing.emit(_memory(b"\x8d", target, _RSP, offset))

    def constant(self, target: int, value: int) -> None:
        if signed(value, 64) in signed_range(32):
            self.listing.emit(_direct(b"\xc7", 0, target) + pack32(value))
        else:
            opcode = _rex(0, target) + bytes([0xB8 | target & 7])
            self.listing.emit(opcode + value.to_bytes(8, "little"))

    def move(self, target: int, source: int) -> None:
        if target != source:
            self.listing.emit(_direct(b"\x8b", target, source))

    def fetch(self, target: int, base: int, offset: int, size: int) -> None:
        self.listing.emit(_memory(_LOADS[size], target, base, offset, wide=size == 8))

    def store(self, source: int, base: int, offset: int, size: int) -> None:
        prefix, opcode = b"\x66" if size == 2 else b"", b"\x88" if size == 1 else b"\x89"
        self.listing.emit(prefix + _memory(opcode, source, base, offset, wide=size == 8))

    def publish(self, source: int, address: int) -> None:
        self.store(source, address, 0, 8)

    def try_lock(self, busy: int, address: int) -> None:
        self.listing.emit(_memory(b"\x87", busy, address, 0))  # xchg

    def binary(self, op: Op, target: int, source: int) -> None:
        if op in _PLAIN:
            self.listing.emit(_direct(_PLAIN[op], target, source))
        elif op in _CONDITIONS:
            self.listing.emit(
                _direct(b"\x3b", target, source),  # cmp
                bytes((0x0F, 0x90 | _CONDITIONS[op], 0xC0)),  # setcc al
                _direct(_LOADS[1], target, _RAX),
            )
        elif op in _SHIFTS:
            self.move(_RCX, source)
            self.listing.emit(_direct(b"\xd3", _SHIFTS[op], target))
        else:
            self._divide(op, target, source)

    def shift(self, op: Op, target: int, count: int) -> None:
        self.listing.emit(_direct(b"\xc1", _SHIFTS[op], target) + bytes([count]))

    def branch(self, register: int, label: Label, *, if_zero: bool) -> None:
        self.listing.emit(_direct(b"\x85", register, register))  # test
        jump_if(self.listing, _ZERO if if_zero else _NOT_ZERO, label)

    def _divide(self, op: Op, target: int, source: int) -> None:
        self.move(_RAX, target)
        if op in (Op.DIV_SIGNED, Op.REM_SIGNED):
            # The least number divided by -1 would fault, so a / -1 is done as -a / 1.
            negations = (_direct(b"\xf7", 3, _RAX), _direct(b"\xf7", 3, source))
            self.listing.emit(
                _direct(b"\x83", 7, source) + b"\xff",  # cmp source, -1
                bytes((0x70 | _NOT_ZERO, sum(map(len, negations)))),
                *negations,
                b"\x48\x99",  # cqo
                _direct(b"\xf7", 7, source),  # idiv
            )
        else:
            self.listing.emit(b"\x31\xd2", _direct(b"\xf7", 6, source))  # xor edx, edx; div
        self.move(target, _RAX if op in (Op.DIV_SIGNED, Op.DIV_UNSIGNED) else _RDX)
