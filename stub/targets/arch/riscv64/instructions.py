"""Where RISC-V instructions go, and the memory that they touch."""

from stub.targets.arch.instructions import Access, Flow, InstructionSet, PlainStore, RegisterReader
from stub.targets.arch.riscv64 import decoder, vectors
from stub.targets.arch.riscv64.decoder import Branch, Jump, Transfer, Unknown, decode, length
from stub.targets.arch.riscv64.encoding import C_EBREAK, EBREAK, ECALL
from stub.targets.bits import low_bits

_UNIMPLEMENTED = (bytes.fromhex("0000"), bytes.fromhex("731000c0"))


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
            case Transfer(base, offset, size, reads, writes):
                return [Access(low_bits(read(base) + offset, 64), size, reads, writes)]
            case decoder.VectorTransfer(word):
                return vectors.accesses(word, read)
            case Unknown():
                return None
        return []

    def plain_store(self, code: bytes, pc: int, read: RegisterReader) -> PlainStore | None:
        match decode(code), length(code):
            case Transfer(base, offset, size, stored=str(stored)), int(advance):
                data = read(stored).to_bytes(8, "little")[:size]
                return PlainStore(low_bits(read(base) + offset, 64), data, pc + advance)
        return None
