"""Where a CPU keeps each component of its extended state. Intel and AMD differ."""

import ctypes
import struct
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from stub.diagnostics import warn
from stub.targets.arch import native
from stub.targets.arch.registers import Probe

NT_X86_XSTATE = 0x202
_NT_X86_XSAVE_LAYOUT = 0x205  # since Linux 6.12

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


@cache
def host_layout() -> XsaveLayout | None:
    """The layout on this machine, or None if it has FXSAVE only."""
    try:
        _, _, features, _ = _run(_CPUID, _FEATURES_LEAF, 0)
    except PermissionError:
        warn("AVX registers are hidden: this system forbids the executable memory that finds them")
        return None
    if not features & _OSXSAVE:
        return None
    enabled, *_ = _run(_XGETBV, 0, 0)
    _, total_size, *_ = _run(_CPUID, _XSAVE_LEAF, 0)
    numbers = (n for n in range(Component.YMM_HIGH, 32) if enabled >> n & 1)
    return XsaveLayout(total_size, {number: _host_area(number) for number in numbers})


def _host_area(component: int) -> Area:
    size, offset, flags, _ = _run(_CPUID, _XSAVE_LEAF, component)
    return Area(offset, size, aligned=bool(flags & 2))


def _run(instruction: bytes, eax: int, ecx: int) -> list[int]:
    """Return eax, ebx, ecx and edx as the instruction leaves them."""
    registers = (ctypes.c_uint32 * 4)(eax, 0, ecx, 0)
    if native.evaluate(_PROLOGUE + instruction + _EPILOGUE, registers) is None:
        raise PermissionError
    return list(registers)


_XCR0 = slice(464, 472)
_INTEL = {
    Component.YMM_HIGH: Area(576, 256),
    Component.OPMASK: Area(1088, 64),
    Component.ZMM_HIGH: Area(1152, 512),
    Component.ZMM_16_TO_31: Area(1664, 1024),
    Component.PKRU: Area(2688, 8),
}
# AMD leaves no room for MPX.
_AMD = {
    n: area if n is Component.YMM_HIGH else Area(area.offset - 256, area.size)
    for n, area in _INTEL.items()
}


def saved_layout(probe: Probe) -> XsaveLayout | None:
    """The layout in a core file, which another CPU or `gcore` may have written.

    If no note lists the areas, take the first vendor's layout that fits the saved state.
    """
    state = probe(NT_X86_XSTATE)
    if not state:
        return None
    if listed := probe(_NT_X86_XSAVE_LAYOUT):
        rows = struct.iter_unpack("III4x", listed[: len(listed) // 16 * 16])
        return XsaveLayout(len(state), {n: Area(offset, size) for n, size, offset in rows})
    enabled = int.from_bytes(state[_XCR0], "little")
    for vendor in (_INTEL, _AMD):
        areas = {int(n): area for n, area in vendor.items() if enabled >> n & 1}
        if all(area.offset + area.size <= len(state) for area in areas.values()):
            return XsaveLayout(len(state), areas)
    return XsaveLayout(len(state), {})
