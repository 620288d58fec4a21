"""Calls and jumps between functions on aarch64. Far jumps use x16, as a linker's veneers do."""

import struct
from collections.abc import Mapping

from stub.targets.arch import Linkage
from stub.targets.arch.aarch64.encoding import encode_jump
from stub.targets.arch.registers import Probe, Register
from stub.targets.bits import field

_EM_AARCH64 = 183
_NT_ARM_GCS = 0x410
_BRANCH_TYPE = 3 << 10
_NEAR_REACH = (1 << 27) - 4
_ADRP_X16, _ADD_X16 = 0x90000010, 0x91000210
_LDR_X16_AFTER_NEXT, _BR_X16 = 0x58000050, 0xD61F0200
_BTI_C, _BTI_JC, _PACIASP, _PACIBSP = (
    struct.pack("<I", 0xD503201F | hint << 5) for hint in (34, 38, 25, 27)
)
# An indirect call may also land on an instruction that signs the return address. That one is
# replaced by `bti c`, because the new function must get the address unsigned.
_LANDINGS = {_BTI_C: _BTI_C, _BTI_JC: _BTI_JC, _PACIASP: _BTI_C, _PACIBSP: _BTI_C}


def _jump(source: int, target: int) -> bytes:
    if abs(target - source) <= _NEAR_REACH:
        return encode_jump(target - source)
    pages = (target >> 12) - (source >> 12)
    if abs(pages) < 1 << 20:
        adrp = _ADRP_X16 | field(pages, 1, 0) << 29 | field(pages, 20, 2) << 5
        return struct.pack("<3I", adrp, _ADD_X16 | field(target, 11, 0) << 10, _BR_X16)
    return struct.pack("<2IQ", _LDR_X16_AFTER_NEXT, _BR_X16, target)


def linkage(named: Mapping[str, Register]) -> Linkage:
    return Linkage(
        machine=_EM_AARCH64,
        arguments=tuple(named[f"x{n}"] for n in range(8)),
        link=named["x30"],
        jump=_jump,
        near_reach=_NEAR_REACH,
        landings=_LANDINGS,
        cleared=(named["cpsr"], _BRANCH_TYPE),
        address_mask=(1 << 48) - 1,
        has_shadow_stack=_has_shadow_stack,
    )


def _has_shadow_stack(probe: Probe) -> bool:
    """The regset of the guarded control stack begins with the features that are enabled."""
    return bool((probe(_NT_ARM_GCS) or b"\0")[0] & 1)
