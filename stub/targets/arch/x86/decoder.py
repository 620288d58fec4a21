"""Decodes x86 instructions. capstone supplies their lengths, names and explicit operands."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import capstone
from capstone.x86_const import X86_OP_IMM, X86_OP_MEM, X86_OP_REG

from stub.targets.arch.instructions import Flow, RegisterReader
from stub.targets.arch.x86 import mnemonics, operands, segments, vectors, xsave
from stub.targets.arch.x86.operands import Address, Field, Instruction, Move, Operand, Pieces

_LEGACY_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
_PREFIXES = {4: _LEGACY_PREFIXES, 8: _LEGACY_PREFIXES + bytes(range(0x40, 0x50))}
_OPERAND_SIZE, _ADDRESS_SIZE, LOCK, _REPNE, _REP = b"\x66\x67\xf0\xf2\xf3"
_REX_W = range(0x48, 0x50)
_CACHE_LINE = 64
_STRING_OPCODES = b"\x6c\x6d\x6e\x6f\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf"
# Far calls and jumps through memory, which capstone names as near ones: ff /3 and ff /5.
_INDIRECT, _FAR_FORMS = 0xFF, (3, 5)

_PiecesOf = Callable[[RegisterReader], Pieces]


class UnknownAccesses(Exception):
    """The instruction's accesses cannot be worked out."""


def _general_registers(word_size: int) -> Iterator[tuple[str, Field]]:
    for stem in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp"):
        whole = ("r" if word_size == 8 else "e") + stem
        names = (stem.removesuffix("x") + "l", stem, f"e{stem}", f"r{stem}")
        yield from ((name, Field(whole, 0, 8 << n)) for n, name in enumerate(names))
        if stem.endswith("x"):
            yield f"{stem[0]}h", Field(whole, 8, 8)
    for whole in map("r{}".format, range(8, 16)):
        names = (f"{whole}b", f"{whole}w", f"{whole}d", whole)
        yield from ((name, Field(whole, 0, 8 << n)) for n, name in enumerate(names))


@cache
def _capstone(word_size: int) -> capstone.Cs:
    mode = capstone.CS_MODE_64 if word_size == 8 else capstone.CS_MODE_32
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, mode)
    disassembler.detail = True
    return disassembler


def disassemble(word_size: int, code: bytes, pc: int = 0) -> capstone.CsInsn | None:
    return next(_capstone(word_size).disasm(code[: operands.MAX_LENGTH], pc, 1), None)


def is_direct_branch(raw: capstone.CsInsn) -> bool:
    branches = mnemonics.BRANCHES.fullmatch(raw.mnemonic.split()[-1])
    return bool(branches) and raw.operands[0].type == X86_OP_IMM


def has_16_bit_operand(word_size: int, code: bytes) -> bool:
    prefixes = code.removesuffix(code.lstrip(_PREFIXES[word_size]))
    return _OPERAND_SIZE in prefixes and prefixes[-1] not in _REX_W


class Decoder:
    def __init__(self, word_size: int, layout: xsave.XsaveLayout | None) -> None:
        self.word_size = word_size
        self.layout = layout
        self.fields = dict(_general_registers(word_size))
        self.decode, self.flow = lru_cache(4096)(self._decode), lru_cache(4096)(self._flow)

    def _decode(self, code: bytes) -> Instruction | None:
        """The instruction at the start of `code`, or None if capstone sees none."""
        if (raw := disassemble(self.word_size, code)) is None:
            return None
        try:
            return Analysis(self, raw).instruction()
        except UnknownAccesses:
            return Instruction(raw.size, None)

    def _flow(self, code: bytes) -> Flow | None:
        """The flow of the instruction at the start of `code`, were it at address 0."""
        if (raw := disassemble(self.word_size, code)) is None:
            return None
        name = raw.mnemonic.split()[-1]
        falls_through = not mnemonics.DEAD_ENDS.fullmatch(name)
        if not is_direct_branch(raw):
            return Flow(raw.size, falls_through, None, bool(mnemonics.TRANSFERS.fullmatch(name)))
        if has_16_bit_operand(self.word_size, code):
            return None  # Intel and AMD disagree on the length of a 16-bit branch
        return Flow(raw.size, falls_through, raw.operands[0].imm)


class Analysis:
    """Works out the memory accesses of one instruction that capstone has decoded."""

    def __init__(self, decoder: Decoder, raw: Any) -> None:
        self._raw = raw
        # Use the name without `lock` or `rep`, as capstone's ids are wrong for vector comparisons.
        self._name: str = raw.mnemonic.split()[-1]
        self._fields = decoder.fields
        self._layout = decoder.layout
        self._word = decoder.word_size
        self._sp, self._bp = self._fields["sp"].register, self._fields["bp"].register
        code = bytes(raw.bytes)
        self._body = code.lstrip(_PREFIXES[self._word])
        self._prefixes = code.removesuffix(self._body)
        self._wide = bool(self._prefixes) and self._prefixes[-1] in _REX_W
        self._narrow = has_16_bit_operand(self._word, code)
        self._address_bits = (4 if _ADDRESS_SIZE in self._prefixes else 8) * self._word
        self._evex = self._body.startswith(bytes([vectors.EVEX])) and self._name != "bound"
        self._slot = 2 if self._narrow else self._word

    def instruction(self) -> Instruction:
        if mnemonics.NO_ACCESS.fullmatch(self._name):
            return Instruction(self._raw.size, ())
        if not self._body or mnemonics.UNKNOWN.fullmatch(self._name):
            raise UnknownAccesses
        if mnemonics.INDEXED.fullmatch(self._name):
            return self._indexed()
        jumps = self._name in ("call", "jmp", "ret")
        far = self._body[0] == _INDIRECT and self._body[1] >> 3 & 7 in _FAR_FORMS
        if jumps and (far or self._narrow):  # Intel and AMD disagree on 16-bit branches
            raise UnknownAccesses
        explicit = [
            self._explicit(place, operand)
            for place, operand in enumerate(self._raw.operands)
            if operand.type == X86_OP_MEM
        ]
        if self._body[0] in _STRING_OPCODES:
            return self._string(explicit)
        stack, moves = self._stack()
        found = (*explicit, *self._implicit(), *stack)
        return Instruction(self._raw.size, found, moves, jumps)

    def _indexed(self) -> Instruction:
        self._require(xsave.Component.OPMASK if self._evex else xsave.Component.YMM_HIGH)
        memory = next(each.mem for each in self._raw.operands if each.type == X86_OP_MEM)
        if self._address_bits == 16 or self._raw.modrm & 7 != 4:  # it is invalid with no SIB byte
            raise UnknownAccesses
        lanes = vectors.Lanes.decode(self._body, self._word)
        address = self._address(memory, lanes.element, with_index=False)
        writes = "scatter" in self._name
        operand = Operand(address, lanes.element, not writes, writes, lanes.pieces)
        return Instruction(self._raw.size, (operand,), cleared=lanes.mask_names)

    def _require(self, component: xsave.Component) -> None:
        """Any bytes may come to be decoded, even those that name registers which this CPU lacks."""
        if not self._layout or component not in self._layout.areas:
            raise UnknownAccesses

    def _explicit(self, place: int, operand: Any) -> Operand:
        size = self._size(operand)
        address = self._address(operand.mem, size)
        return Operand(address, size, *self._direction(place), self._pieces(size))

    def _direction(self, place: int) -> tuple[bool, bool]:
        """Whether the memory at this place among the operands is read, and whether written."""
        if place > 0 or mnemonics.LOADS.fullmatch(self._name):
            return True, False
        if mnemonics.UPDATES.fullmatch(self._name):
            return True, True
        if mnemonics.STORES.fullmatch(self._name):
            return False, True
        raise UnknownAccesses

    def _size(self, operand: Any) -> int:
        size: int = mnemonics.SIZES.get(self._name, operand.size)
        if self._name in ("push", "pop"):
            return self._slot
        if self._name in ("bsf", "bsr", "movbe"):  # capstone lets other prefixes outrank REX.W
            return 8 if self._wide else size
        if self._name.startswith("vgf2p8affine"):  # capstone takes the broadcast for a byte's
            return max(size, 8)
        if self._name in ("fnsave", "frstor", "fnstenv", "fldenv") and self._narrow:
            raise UnknownAccesses
        return size

    def _address(self, memory: Any, size: int, with_index: bool = True) -> Address:
        base, index = self._raw.reg_name(memory.base), self._raw.reg_name(memory.index)
        relative = base in ("rip", "eip")
        named = [(base, 1), (index if with_index else None, memory.scale)]
        terms = tuple(
            (self._field(name).register, scale)
            for name, scale in named
            if name not in (None, "rip", "eip", "riz", "eiz")
        )
        displacement = self._displacement(memory, size) + (self._raw.size if relative else 0)
        if self._name == "pop" and (self._sp, 1) in terms:  # it uses the new stack pointer
            displacement += self._slot
        segment = self._segment(self._raw.reg_name(memory.segment))
        return Address(terms, displacement, (1 << self._address_bits) - 1, relative, segment)

    def _displacement(self, memory: Any, size: int) -> int:
        """EVEX scales a one-byte displacement by the size, which capstone sometimes gets wrong."""
        if self._evex and self._body[5] >> 6 == 1 and not mnemonics.PACKING.fullmatch(self._name):
            has_sib = self._body[5] & 7 == 4 and self._address_bits > 16
            return int.from_bytes([self._body[7 if has_sib else 6]], signed=True) * size
        return int(memory.disp)

    def _segment(self, name: str | None) -> operands.Segment | None:
        return partial(segments.linear_address, name, self._word) if name in ("fs", "gs") else None

    def _pieces(self, size: int) -> _PiecesOf | None:
        if formats := mnemonics.XSAVE_FORMATS.get(self._name.removesuffix("64")):
            if not self._layout:
                raise UnknownAccesses
            return partial(operands.saved_state, self._layout, self._fields["eax"], formats)
        if self._name in ("bt", "btc", "btr", "bts") and self._raw.operands[1].type == X86_OP_REG:
            return partial(operands.bit_string, self._field(self._register_name(1)))
        if (element := mnemonics.element_size(self._name)) and (mask := self._mask(element, size)):
            select = operands.packed if mnemonics.PACKING.fullmatch(self._name) else operands.masked
            return partial(select, mask, element, size // element)
        return None

    def _mask(self, element: int, size: int) -> operands.Mask | None:
        if "maskmov" in self._name:
            self._require(xsave.Component.YMM_HIGH)
            return partial(vectors.sign_bits, int(self._register_name(1)[3:]), element, size)
        if not self._evex:
            return None
        self._require(xsave.Component.OPMASK)
        number, broadcast = self._body[3] & 7, self._body[3] & 0x10
        return Field(f"k{number}", 0, 64).value if number and not broadcast else None

    def _string(self, explicit: list[Operand]) -> Instruction:
        moves = []
        for operand in explicit:
            pointer = operand.address.terms[0][0]
            moves.append(Move(pointer, pointer, operand.size, directed=True))
        if _REP in self._prefixes or _REPNE in self._prefixes:
            count = self._fields["cx"]._replace(bits=self._address_bits)
            moves.append(Move(count.register, count.register, -1))
            explicit = [
                operand._replace(pieces=partial(operands.repeated, count, operand.size))
                for operand in explicit
            ]
        return Instruction(self._raw.size, tuple(explicit), tuple(moves))

    def _implicit(self) -> list[Operand]:
        """Operands outside the stack that capstone does not list."""
        if self._name == "xlatb":
            entry = partial(operands.table_entry, self._fields["al"])
            return [Operand(self._implicit_address("bx"), 1, True, False, entry)]
        if self._name.endswith("maskmovdqu"):
            number = int(self._register_name(1)[3:])
            return [self._masked_bytes(partial(vectors.sign_bits, number, 1, 16), 16)]
        if self._name == "maskmovq":
            return [self._masked_bytes(partial(vectors.mmx_sign_bits, self._raw.modrm & 7), 8)]
        if self._name == "movdir64b":  # no prefix changes the segment of its destination
            address = self._implicit_address(self._register_name(0))._replace(segment=None)
            return [Operand(address, _CACHE_LINE, False, True)]
        if self._name == "clzero":
            return [Operand(self._line_address("ax"), _CACHE_LINE, False, True)]
        return []

    def _masked_bytes(self, mask: operands.Mask, size: int) -> Operand:
        selected = partial(operands.masked, mask, 1, size)
        return Operand(self._implicit_address("di"), size, False, True, selected)

    def _line_address(self, register: str) -> Address:
        address = self._implicit_address(register)
        if address.segment:  # its base would have to be added before the address is rounded
            raise UnknownAccesses
        return address._replace(mask=address.mask & -_CACHE_LINE)

    def _implicit_address(self, register: str) -> Address:
        segment = "fs" if 0x64 in self._prefixes else "gs" if 0x65 in self._prefixes else None
        terms = ((self._field(register).register, 1),)
        return Address(terms, 0, (1 << self._address_bits) - 1, False, self._segment(segment))

    def _stack(self) -> tuple[list[Operand], tuple[Move, ...]]:
        sp = self._sp
        size = self._slot * (8 if self._name.startswith(("pusha", "popa")) else 1)
        if re.fullmatch(r"call|push(f[dq]?|a[lw])?", self._name):
            return [self._on_stack(sp, -size, size, writes=True)], (Move(sp, sp, -size),)
        if re.fullmatch(r"ret|pop(f[dq]?|a[lw])?", self._name):
            return [self._on_stack(sp, 0, size, writes=False)], (Move(sp, sp, size),)
        if self._name == "leave":
            return [self._on_stack(self._bp, 0, size, writes=False)], (Move(self._bp, sp, size),)
        if self._name == "enter":
            return self._enter(), (Move(sp, self._bp, -size),)
        return [], ()

    def _enter(self) -> list[Operand]:
        """`enter` pushes the frame pointer, then one pointer for each level of nesting."""
        levels = self._body[3] % 32
        pushed, copied = (levels + 1) * self._slot, (levels - 1) * self._slot
        outer = [self._on_stack(self._bp, -copied, copied, writes=False)] if copied > 0 else []
        return [*outer, self._on_stack(self._sp, -pushed, pushed, writes=True)]

    def _on_stack(self, pointer: str, offset: int, size: int, writes: bool) -> Operand:
        address = Address(((pointer, 1),), offset, (1 << 8 * self._word) - 1)
        return Operand(address, size, not writes, writes)

    def _register_name(self, place: int) -> str:
        return str(self._raw.reg_name(self._raw.operands[place].reg))

    def _field(self, name: str) -> Field:
        if name not in self._fields:
            raise UnknownAccesses
        return self._fields[name]
