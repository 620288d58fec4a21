"""Calls and jumps between functions on x86."""

import struct
from collections.abc import Mapping

from stub.targets.arch.linkage import Linkage
from stub.targets.arch.registers import Register

_EM_386, _EM_X86_64 = 3, 62
_DIRECTION_FLAG = 1 << 10
_ENDBR64, _ENDBR32 = bytes.fromhex("f30f1efa"), bytes.fromhex("f30f1efb")
_JMP_LENGTH = 5
_JMP_BY_NEXT_WORD = bytes.fromhex("ff2500000000")


def _near_jump(source: int, target: int) -> bytes:
    return struct.pack("<BI", 0xE9, (target - source - _JMP_LENGTH) % (1 << 32))


def _jump(source: int, target: int) -> bytes:
    if -(1 << 31) <= target - source - _JMP_LENGTH < 1 << 31:
        return _near_jump(source, target)
    return _JMP_BY_NEXT_WORD + struct.pack("<Q", target)


def linkage(word_size: int, named: Mapping[str, Register]) -> Linkage:
    cleared = (named["eflags"], _DIRECTION_FLAG)
    if word_size == 4:  # a displacement wraps around, and so reaches everything
        return Linkage(_EM_386, (), None, _near_jump, 1 << 32, {_ENDBR32: _ENDBR32}, cleared)
    arguments = tuple(named[name] for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9"))
    reach = (1 << 31) - _JMP_LENGTH
    return Linkage(_EM_X86_64, arguments, None, _jump, reach, {_ENDBR64: _ENDBR64}, cleared)
