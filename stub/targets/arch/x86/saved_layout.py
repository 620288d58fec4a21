"""The XSAVE layout in a core file, which another CPU or `gcore` may have written."""

import struct

from stub.targets.arch.registers import Probe
from stub.targets.arch.x86.registers import NT_X86_XSTATE
from stub.targets.arch.x86.xsave import Area, Component, XsaveLayout

_NT_X86_XSAVE_LAYOUT = 0x205  # since Linux 6.12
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
    """If no note lists the areas, take the first vendor's layout that fits the saved state."""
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
