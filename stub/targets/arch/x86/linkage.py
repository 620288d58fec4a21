"""Calls and jumps between functions on x86."""

import struct
from collections.abc import Mapping
from functools import partial

from stub.targets.arch import Linkage
from stub.targets.arch.registers import Register
from stub.targets.arch.x86.operands import DIRECTION_FLAG
from stub.targets.bits import pack32

_EM_386, _EM_X86_64 = 3, 62
_ENDBR64, _ENDBR32 = bytes.fromhex("f30f1efa"), bytes.fromhex("f30f1efb")
JMP_LENGTH = 5
JMP_REACH = range(JMP_LENGTH - (1 << 31), JMP_LENGTH + (1 << 31))
_JMP_BY_NEXT_WORD = bytes.fromhex("ff2500000000")


def encode_jump(distance: int) -> bytes:
    return b"\xe9" + pack32(distance - JMP_LENGTH)


def _jump(word_size: int, source: int, target: int) -> bytes:
    if word_size == 4 or target - source in JMP_REACH:
        return encode_jump(target - source)
    return _JMP_BY_NEXT_WORD + struct.pack("<Q", target)


def linkage(word_size: int, named: Mapping[str, Register]) -> Linkage:
    jump, cleared = partial(_jump, word_size), (named["eflags"], DIRECTION_FLAG)
    if word_size == 4:  # a displacement wraps around, and so reaches everything
        return Linkage(_EM_386, (), None, jump, 1 << 32, {_ENDBR32: _ENDBR32}, cleared)
    arguments = tuple(named[name] for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9"))
    reach = (1 << 31) - JMP_LENGTH
    return Linkage(_EM_X86_64, arguments, None, jump, reach, {_ENDBR64: _ENDBR64}, cleared)
