"""Chooses how to emulate an x86 instruction. Only the forms that compilers emit are accepted."""

import re
from functools import partial
from typing import Any, NamedTuple

from capstone.x86_const import X86_OP_IMM, X86_OP_MEM, X86_OP_REG

from stub.targets.arch.instructions import Effect, Loader, NotEmulated, RegisterReader
from stub.targets.arch.x86 import execution, flags, vectors
from stub.targets.arch.x86.decoder import LOCK, Analysis, Decoder, UnknownAccesses, disassemble
from stub.targets.arch.x86.execution import Constant, Memory, Place, Play
from stub.targets.arch.x86.operands import Field
from stub.targets.arch.x86.xsave import Component

_REPNE, _REP, _OPERAND_SIZE = 0xF2, 0xF3, 0x66
# A segment, an operand size with `lock` or a repeat in either order, and REX.
_USUAL_PREFIXES = re.compile(rb"[\x64\x65]?(\x66?[\xf0\xf2\xf3]?|[\xf0\xf3]\x66)[\x40-\x4f]?")
_STRING_PREFIXES = re.compile(rb"(\x66?\xf3?|\xf3\x66)\x48?")
_SEGMENT = re.compile(rb"[\x64\x65]?")
_PLAIN_PREFIXES = re.compile(rb"[\x64\x65]?\x66?[\x40-\x4f]?")
# These need a repeat prefix. capstone overlooks one that makes another instruction invalid.
_SSE_PREFIXES = {
    name: re.compile(rb"[\x64\x65]?%c[\x40-\x4f]?" % prefix)
    for name, prefix in (("movss", _REP), ("movdqu", _REP), ("movsd", _REPNE))
}
_COPIES, _FILLS = b"\xa4\xa5", b"\xaa\xab"
_CONDITIONAL = re.compile(rb"([\x70-\x7f])|\x0f([\x80-\x9f])")
_MOVES = {
    **dict.fromkeys(("mov", "movabs", "movzx", "movnti"), execution.move),
    **dict.fromkeys(("movsx", "movsxd"), execution.move_signed),
}
_EXCHANGES = {"xchg": execution.exchange, "xadd": execution.exchange_and_add}
_LOCKABLE = {*flags.UPDATES, *_EXCHANGES, "cmpxchg"}
_VECTOR_STORE = re.compile(
    r"v?mov(?:(?P<aligned>ap[sd]|dqa(32|64)?|nt(dq|p[sd]))|(?P<high>hp[sd])"
    r"|[ul]p[sd]|dqu(8|16|32|64)?|s[sd]|[dq])"
)
_VEX = b"\xc4\xc5"


class Emulation(NamedTuple):
    length: int
    play: Play
    repeats: bool
    calls: bool

    def effect(self, pc: int, read: RegisterReader, load: Loader, most: int) -> Effect:
        self.play(run := execution.Execution(pc, self.length, read, load, most))
        return Effect(run.next_pc, run.registers, run.accesses, run.data, self.repeats, self.calls)


def emulation_of(decoder: Decoder, code: bytes) -> Emulation | None:
    if (raw := disassemble(decoder.word_size, code)) is None:
        return None
    try:
        return _Choice(decoder, raw).emulation()
    except (NotEmulated, UnknownAccesses):
        return None


class _Choice(Analysis):
    def emulation(self) -> Emulation:
        prefixes, operands = self._prefixes, self._raw.operands
        if self._name in ("nop", "endbr64", "endbr32") and LOCK not in prefixes:
            return Emulation(self._raw.size, execution.nothing, False, False)
        if not (self._body and _USUAL_PREFIXES.fullmatch(prefixes)):
            raise NotEmulated
        is_lockable = self._name in _LOCKABLE and operands[0].type == X86_OP_MEM
        if LOCK in prefixes and not is_lockable:
            raise NotEmulated
        if self._body[0] in _COPIES + _FILLS:
            return Emulation(self._raw.size, self._string_move(), _REP in prefixes, False)
        play = self._vector_store() or self._integer()
        return Emulation(self._raw.size, play, False, self._name in ("call", "ret"))

    def _string_move(self) -> Play:
        if not _STRING_PREFIXES.fullmatch(self._prefixes):
            raise NotEmulated
        size = (8 if self._wide else 2 if self._narrow else 4) if self._body[0] & 1 else 1
        copies = self._body[0] in _COPIES
        source = self._whole("si") if copies else self._accumulator(8 * size)
        count = self._whole("cx") if _REP in self._prefixes else None
        return execution.StringMove(size, self._whole("di"), source, copies, count).play

    def _vector_store(self) -> Play | None:
        kinds = [operand.type for operand in self._raw.operands]
        form = _VECTOR_STORE.fullmatch(self._name)
        if not form or kinds[:1] != [X86_OP_MEM] or kinds[-1] != X86_OP_REG:
            return None
        source = re.fullmatch(r"[xyz]mm(\d+)", self._register_name(-1))
        is_extended = self._body[0] in (*_VEX, vectors.EVEX)
        prefixes = _SEGMENT if is_extended else _SSE_PREFIXES.get(self._name, _PLAIN_PREFIXES)
        if not (source and prefixes.fullmatch(self._prefixes)):
            raise NotEmulated
        if is_extended:
            self._require(Component.OPMASK if self._evex else Component.YMM_HIGH)
        target = self._explicit(0, self._raw.operands[0])
        start, alignment = 8 if form["high"] else 0, target.size if form["aligned"] else 1
        return execution.VectorStore(target, int(source[1]), start, alignment).play

    def _integer(self) -> Play:
        if _REPNE in self._prefixes or _REP in self._prefixes:
            raise NotEmulated
        if self._name == "movnti" and _OPERAND_SIZE in self._prefixes:
            raise NotEmulated
        if self._name == "lea":
            address = self._address(self._raw.operands[1].mem, 0)._replace(segment=None)
            return partial(execution.load_address, self._place(0), address)
        places = [self._place(index) for index in range(len(self._raw.operands))]
        if found := _CONDITIONAL.match(self._body):
            return self._conditional((found[1] or found[2])[0] & 15, places[0])
        if self._name in ("push", "pop", "call", "ret", "jmp"):
            return self._stack_or_jump(places)
        return self._arithmetic(places)

    def _conditional(self, condition: int, operand: Place) -> Play:
        if not isinstance(operand, Constant):
            return partial(execution.set_if, condition, operand)
        if self._prefixes:
            raise NotEmulated
        return partial(execution.branch, condition, self._distance())

    def _stack_or_jump(self, places: list[Place]) -> Play:
        sp = self._whole("sp")
        # `instruction` rules out far calls, which capstone names as near ones.
        if _OPERAND_SIZE in self._prefixes or not self.instruction():
            raise NotEmulated
        match self._name, places:
            case "push", [Constant()]:
                return partial(execution.push, sp, self._pushed_constant())
            case "push", [source] if source.bits == sp.bits:
                return partial(execution.push, sp, source)
            case "pop", [Field() as target]:
                return partial(execution.pop, sp, target)
            case "call", [Constant()]:
                return partial(execution.call, sp, Constant(self._distance(), sp.bits))
            case "call", [target] if target.bits == sp.bits:
                return partial(execution.call, sp, target)
            case "ret", []:
                return partial(execution.return_, sp)
            case "jmp", [Constant()]:
                return partial(execution.branch, None, self._distance())
        raise NotEmulated

    def _arithmetic(self, places: list[Place]) -> Play:
        name = self._name
        if len(places) == 1 and name in flags.UPDATES:
            return partial(execution.update, flags.UPDATES[name], places[0], Constant(0, 0))
        if len(places) != 2:
            raise NotEmulated
        first, second = places
        if name in _MOVES and (name != "movsxd" or self._wide):
            return partial(_MOVES[name], first, second)
        if name in flags.UPDATES:
            return partial(execution.update, flags.UPDATES[name], first, second)
        if name in flags.COMPARISONS:
            return partial(execution.compare, flags.COMPARISONS[name], first, second)
        if name in _EXCHANGES and isinstance(first, Memory):
            return partial(_EXCHANGES[name], first, second)
        if name == "cmpxchg" and isinstance(first, Memory):
            expected = self._accumulator(first.bits)
            return partial(execution.compare_and_exchange, expected, first, second)
        raise NotEmulated

    def _place(self, index: int) -> Place:
        operand: Any = self._raw.operands[index]
        if operand.type == X86_OP_MEM:
            return Memory(self._address(operand.mem, operand.size), 8 * operand.size)
        if operand.type == X86_OP_IMM:
            bits = 8 * self._raw.operands[0].size
            return Constant(operand.imm % (1 << bits), bits)
        return self._field(self._register_name(index))

    def _pushed_constant(self) -> Constant:
        return Constant(int.from_bytes(self._body[1:], "little", signed=True), 8 * self._word)

    def _distance(self) -> int:
        """Return how far a direct branch goes from its own first byte."""
        encoded = self._body[2:] if self._body[0] == 0x0F else self._body[1:]
        return int(self._raw.size) + int.from_bytes(encoded, "little", signed=True)

    def _whole(self, name: str) -> Field:
        return self._fields[name]._replace(bits=8 * self._word)

    def _accumulator(self, bits: int) -> Field:
        return self._fields["ax"]._replace(bits=bits)
