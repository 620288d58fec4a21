"""Where this CPU keeps each component of its extended state. Intel and AMD differ."""

import ctypes
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from stub.diagnostics import warn
from stub.targets.arch import native

FXSAVE_SIZE = 512
# The header follows the FXSAVE area. It opens with XSTATE_BV, one bit for each component in use.
XSTATE_BV = FXSAVE_SIZE
_HEADER_END = FXSAVE_SIZE + 64


class Component(IntEnum):
    """Numbered as the bits of XCR0 and XSTATE_BV."""

    X87 = 0
    SSE = 1
    YMM_HIGH = 2
    OPMASK = 5
    ZMM_HIGH = 6
    ZMM_16_TO_31 = 7
    PKRU = 9


class Area(NamedTuple):
    """One component's place in the standard format, which ptrace and core files use."""

    offset: int
    size: int
    # Whether the compacted format starts it on a multiple of 64.
    aligned: bool = False


class XsaveLayout(NamedTuple):
    size: int
    # The enabled components that follow the header, by number.
    areas: Mapping[int, Area]

    def extent(self, requested: int, compacted: bool) -> int:
        """How many bytes a save of the components in the mask `requested` spans."""
        end = _HEADER_END
        for number, area in sorted(self.areas.items()):
            if requested >> number & 1:
                packed = end + (-end % 64 if area.aligned else 0)
                end = max(end, (packed if compacted else area.offset) + area.size)
        return end


# void probe(uint32_t registers[4]), with eax, ebx, ecx and edx going in and coming out.
_PROLOGUE = bytes.fromhex("53 8b07 8b4f08")  # push rbx; mov eax,[rdi]; mov ecx,[rdi+8]
_EPILOGUE = bytes.fromhex("8907 895f04 894f08 89570c 5b c3")  # store all four; pop rbx; ret
_CPUID = b"\x0f\xa2"
_XGETBV = b"\x0f\x01\xd0"

_FEATURES_LEAF = 1
_OSXSAVE = 1 << 27
_XSAVE_LEAF = 0xD


class _Result(NamedTuple):
    eax: int
    ebx: int
    ecx: int
    edx: int


@cache
def host_layout() -> XsaveLayout | None:
    """The layout on this machine, or None if it has FXSAVE only."""
    try:
        features = _run(_CPUID, _FEATURES_LEAF, 0)
    except PermissionError:
        warn("AVX registers are hidden: this system forbids the executable memory that finds them")
        return None
    if not features.ecx & _OSXSAVE:
        return None
    enabled = _run(_XGETBV, 0, 0).eax
    numbers = (n for n in range(Component.YMM_HIGH, 32) if enabled >> n & 1)
    leaves = {n: _run(_CPUID, _XSAVE_LEAF, n) for n in numbers}
    areas = {n: Area(leaf.ebx, leaf.eax, bool(leaf.ecx & 2)) for n, leaf in leaves.items()}
    return XsaveLayout(_run(_CPUID, _XSAVE_LEAF, 0).ebx, areas)


def _run(instruction: bytes, eax: int, ecx: int) -> _Result:
    registers = (ctypes.c_uint32 * 4)(eax, 0, ecx, 0)
    if native.evaluate(_PROLOGUE + instruction + _EPILOGUE, registers) is None:
        raise PermissionError
    return _Result(*registers)
