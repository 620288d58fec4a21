"""Calls and jumps between functions on RISC-V. Far jumps use t1, as a tail call does."""

import struct
from collections.abc import Mapping

from stub.targets.arch import Linkage
from stub.targets.arch.registers import Probe, Register
from stub.targets.arch.riscv64 import encoding as rv

_EM_RISCV = 243
_NEAR_REACH = (1 << 20) - 2
_NT_RISCV_USER_CFI, _SHADOW_STACK_ENABLED = 0x903, 1 << 3
_T1 = 6
_LPAD = struct.pack("<I", 0x17)  # with no label, which is what compilers emit


def _jump(source: int, target: int) -> bytes:
    distance = target - source
    if abs(distance) <= _NEAR_REACH:
        return rv.encode_jump(distance)
    if -(1 << 31) <= distance + 0x800 < 1 << 31:  # `upper` rounds by this much
        return rv.upper(rv.AUIPC, _T1, distance) + rv.encode(rv.JALR, 0, rv.ZERO, _T1, distance)
    padding = -(source + 12) % 8  # the kernel may have to emulate a misaligned load
    load = rv.upper(rv.AUIPC, _T1, 0) + rv.encode(rv.LOAD, rv.DOUBLEWORD, _T1, _T1, 12 + padding)
    return load + rv.encode(rv.JALR, 0, rv.ZERO, _T1, 0) + struct.pack(f"<{padding}xQ", target)


def linkage(named: Mapping[str, Register]) -> Linkage:
    arguments = tuple(named[f"a{n}"] for n in range(8))
    plain = Linkage(_EM_RISCV, arguments, named["ra"], _jump, _NEAR_REACH, {_LPAD: _LPAD})
    return plain._replace(has_shadow_stack=_has_shadow_stack)


def _has_shadow_stack(probe: Probe) -> bool:
    return bool((probe(_NT_RISCV_USER_CFI) or b"\0")[0] & _SHADOW_STACK_ENABLED)
