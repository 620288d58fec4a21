"""Calls and jumps between functions on RISC-V. Far jumps use t1, as a tail call does."""

import struct
from collections.abc import Mapping

from stub.targets.arch.bits import field
from stub.targets.arch.linkage import Linkage
from stub.targets.arch.registers import Register

_EM_RISCV = 243
_NEAR_REACH = (1 << 20) - 2
_J, _AUIPC_T1, _LD_T1_T1, _JR_T1 = 0x6F, 0x317, 0x33303, 0x30067
_LPAD = struct.pack("<I", 0x17)  # with no label, which is what compilers emit


def _jump(source: int, target: int) -> bytes:
    distance = target - source
    if abs(distance) <= _NEAR_REACH:
        high = field(distance, 20, 20) << 31 | field(distance, 19, 12) << 12
        low = field(distance, 11, 11) << 20 | field(distance, 10, 1) << 21
        return struct.pack("<I", _J | high | low)
    rounded = distance + 0x800  # the low part is signed
    if -(1 << 31) <= rounded < 1 << 31:
        auipc = _AUIPC_T1 | field(rounded, 31, 12) << 12
        return struct.pack("<2I", auipc, _JR_T1 | field(distance, 11, 0) << 20)
    padding = -(source + 12) % 8  # the kernel may have to emulate a misaligned load
    load = _LD_T1_T1 | (12 + padding) << 20
    return struct.pack(f"<3I{padding}xQ", _AUIPC_T1, load, _JR_T1, target)


def linkage(named: Mapping[str, Register]) -> Linkage:
    arguments = tuple(named[f"a{n}"] for n in range(8))
    return Linkage(_EM_RISCV, arguments, named["ra"], _jump, _NEAR_REACH, {_LPAD: _LPAD})
