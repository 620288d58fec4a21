"""Pads and detours for x86-64, and detours for i386, where a jump reaches every address."""

from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.x86.pads.emitter import X86Emitter
from stub.targets.arch.x86.pads.jumps import JUMP, short_jump, trapping_distances
from stub.targets.arch.x86.pads.relocator import relocate
from stub.targets.arch.x86.pads.sweep import sweep

AMD64 = Backend(X86Emitter, relocate, JUMP, 1, trapping_distances, sweep, short_jump)
I386 = Backend(None, relocate, JUMP._replace(reach=None), 1)
