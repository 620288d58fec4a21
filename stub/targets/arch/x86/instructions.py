"""Where x86 instructions go, and the memory that they touch."""

from collections import Counter
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from stub.targets.arch import instructions
from stub.targets.arch.instructions import (
    Access,
    Effect,
    Flow,
    InstructionSet,
    Loader,
    NotEmulated,
    RegisterReader,
)
from stub.targets.arch.x86.operands import MAX_LENGTH, Instruction
from stub.targets.arch.x86.xsave import XsaveLayout

if TYPE_CHECKING:
    from stub.targets.arch.x86.decoder import Decoder
    from stub.targets.arch.x86.emulation import Emulation

_TRAP_FLAG, _ALIGNMENT_CHECK = 1 << 8, 1 << 18
_CODE_SELECTORS = {4: 0x23, 8: 0x33}


class X86Instructions(InstructionSet):
    max_length = MAX_LENGTH

    def __init__(self, word_size: int, layout: XsaveLayout | None) -> None:
        self._word_size = word_size
        self._layout = layout
        self._endings = lru_cache(4096)(self._find_endings)
        self._emulation = lru_cache(4096)(self._find_emulation)

    def flow(self, code: bytes, pc: int) -> Flow | None:
        flow = self._decoder.flow(code[: self.max_length])
        if flow is None or flow.target is None:
            return flow
        return flow._replace(target=(pc + flow.target) % (1 << 8 * self._word_size))

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        instruction = self._decoder.decode(code[: self.max_length])
        return instruction.accesses(pc, read) if instruction else None

    def can_emulate(self, read: RegisterReader) -> bool:
        """A program can step itself, have alignment checked, or jump to code of another width."""
        is_usual_code = read("cs") & 0xFF == _CODE_SELECTORS[self._word_size]
        return is_usual_code and not read("eflags") & (_TRAP_FLAG | _ALIGNMENT_CHECK)

    def effect(
        self, code: bytes, pc: int, read: RegisterReader, load: Loader, most: int = 0
    ) -> Effect:
        if (emulation := self._emulation(code[: self.max_length])) is None:
            raise NotEmulated
        return emulation.effect(pc, read, load, most)

    def past_write(self, code: bytes, pc: int, read: RegisterReader, span: range) -> Access | None:
        """Of the possible last instructions, trust the likeliest one that touches `span`."""
        for instruction in self._endings(code[-instructions.LOOKBACK :]):
            accesses = instruction.accesses(pc - instruction.length, instruction.rewind(read)) or ()
            touching = [a for a in accesses if span.start - a.length < a.address < span.stop]
            if touching:
                reads = any(access.reads for access in touching)
                return next((a._replace(reads=reads) for a in touching if a.writes), None)
        return None

    @cached_property
    def _decoder(self) -> "Decoder":
        from stub.targets.arch.x86.decoder import Decoder  # capstone is slow to import

        return Decoder(self._word_size, self._layout)

    def _find_emulation(self, code: bytes) -> "Emulation | None":
        from stub.targets.arch.x86.emulation import emulation_of  # it imports capstone too

        return emulation_of(self._decoder, code)

    def _find_endings(self, code: bytes) -> list[Instruction]:
        """The instructions that could be the last in `code` and do not jump, likeliest first.

        x86 cannot be decoded backwards: `0f 11 00` is a store, and its tail `11 00` an addition.
        But decoding forwards from a wrong byte soon meets the true instruction boundaries. So we
        decode from every byte, and count how often each last instruction is reached.
        """
        last_from: dict[int, Instruction] = {}
        for start in reversed(range(len(code))):
            if instruction := self._decoder.decode(code[start : start + self.max_length]):
                end = start + instruction.length
                if end == len(code):
                    last_from[start] = instruction
                elif end in last_from:
                    last_from[start] = last_from[end]
        votes = Counter(last for last in last_from.values() if not last.jumps)
        return sorted(votes, key=lambda last: (votes[last], last.length), reverse=True)
