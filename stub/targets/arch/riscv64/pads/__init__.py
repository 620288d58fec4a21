"""Pads and detours for riscv64."""

from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.riscv64.pads.emitter import Riscv64Emitter
from stub.targets.arch.riscv64.pads.jumps import JUMP, trapping_distances
from stub.targets.arch.riscv64.pads.relocator import relocate

BACKEND = Backend(Riscv64Emitter, relocate, JUMP, 2, trapping_distances)
