"""Where RISC-V instructions go, and the memory that they touch."""

from stub.targets.arch import atomics
from stub.targets.arch.instructions import (
    Access,
    Effect,
    Flow,
    InstructionSet,
    Loader,
    NotEmulated,
    RegisterReader,
)
from stub.targets.arch.riscv64 import decoder, vectors
from stub.targets.arch.riscv64.decoder import Branch, Jump, Transfer, Unknown, decode, length
from stub.targets.arch.riscv64.encoding import C_EBREAK, EBREAK, ECALL
from stub.targets.arch.riscv64.registers import INTEGER_NAMES
from stub.targets.bits import field, low_bits, signed

_UNIMPLEMENTED = (bytes.fromhex("0000"), bytes.fromhex("731000c0"))
_ATOMICS = {
    0: "add", 1: "swap", 4: "xor", 8: "or", 12: "and", 16: "min", 20: "max", 24: "minu", 28: "maxu",
}  # fmt: skip


class RiscvInstructions(InstructionSet):
    max_length = 8
    is_load_exclusive = staticmethod(decoder.is_load_reserved)
    is_store_exclusive = staticmethod(decoder.is_store_conditional)

    def flow(self, code: bytes, pc: int) -> Flow | None:
        size = length(code)
        if size is None:
            return None
        match decode(code):
            case Branch(offset):
                return Flow(size, True, low_bits(pc + offset, 64))
            case Jump(offset, None, links):
                return Flow(size, links, low_bits(pc + offset, 64))
            case Jump(links=links):
                return Flow(size, links, opaque=True)
        if code.startswith(_UNIMPLEMENTED):
            return Flow(size, False, opaque=True)
        return Flow(size, True, opaque=code.startswith((ECALL, EBREAK, C_EBREAK)))

    def step_targets(self, code: bytes, pc: int, read: RegisterReader) -> list[int]:
        """The list is empty if the instruction must fault, and is wrong for rt_sigreturn."""
        size = length(code)
        if size is None:
            return []
        match decode(code):
            case Branch(offset, taken, left, right) if taken(read(left), read(right)):
                return [low_bits(pc + offset, 64)]
            case Jump(offset, base):
                return [low_bits((read(base) if base else pc) + offset, 64) & ~1]
        return super().step_targets(code, pc, read) or [pc + size]

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        match decode(code):
            case Transfer() as transfer:
                return [transfer.access(read)]
            case decoder.VectorTransfer(word):
                return vectors.accesses(word, read)
            case Unknown():
                return None
        return []

    def effect(
        self, code: bytes, pc: int, read: RegisterReader, load: Loader, most: int = 0
    ) -> Effect:
        transfer, advance = decode(code), length(code)
        if not (isinstance(transfer, Transfer) and advance):
            raise NotEmulated
        access = transfer.access(read)
        if transfer.stored:
            data = read(transfer.stored).to_bytes(8, "little")[: access.length]
            return Effect(pc + advance, {}, [access], data)
        if not (access.reads and access.writes):
            raise NotEmulated
        return _atomic(int.from_bytes(code[:advance], "little"), access, read, load, pc + advance)


def _atomic(word: int, access: Access, read: RegisterReader, load: Loader, next_pc: int) -> Effect:
    if word >> 27 not in _ATOMICS or access.length not in (4, 8):
        raise NotEmulated
    operand, result = INTEGER_NAMES[field(word, 24, 20)], INTEGER_NAMES[field(word, 11, 7)]
    operation = atomics.OPERATIONS[_ATOMICS[word >> 27]]
    old, done = atomics.update(access, operation, read(operand), load, next_pc)
    return done._replace(registers={result: low_bits(signed(old, 8 * access.length), 64)})
