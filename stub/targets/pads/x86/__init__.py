"""Pads and detours for x86-64, and detours for i386."""

from stub.targets.pads.backend import Backend
from stub.targets.pads.x86 import jumps
from stub.targets.pads.x86.emitter import X86Emitter
from stub.targets.pads.x86.relocator import relocate

AMD64 = Backend(X86Emitter, relocate, jumps.jump, jumps.patch, jumps.distances, alignment=1)
I386 = AMD64._replace(emitter=None)
