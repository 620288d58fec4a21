"""Pads and detours for riscv64."""

from stub.targets.pads.backend import Backend
from stub.targets.pads.riscv64 import jumps
from stub.targets.pads.riscv64.emitter import Riscv64Emitter
from stub.targets.pads.riscv64.relocator import relocate

RISCV64 = Backend(Riscv64Emitter, relocate, jumps.jump, jumps.patch, jumps.distances, alignment=2)
