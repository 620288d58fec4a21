"""Pads and detours for aarch64."""

from stub.targets.pads.aarch64 import jumps
from stub.targets.pads.aarch64.emitter import Aarch64Emitter
from stub.targets.pads.aarch64.relocator import relocate
from stub.targets.pads.backend import Backend

AARCH64 = Backend(Aarch64Emitter, relocate, jumps.jump, jumps.patch, jumps.distances, alignment=4)
