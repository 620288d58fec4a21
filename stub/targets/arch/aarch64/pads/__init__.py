"""Pads and detours for aarch64."""

from stub.targets.arch.aarch64.encoding import JUMP_REACH, encode_jump
from stub.targets.arch.aarch64.pads.emitter import Aarch64Emitter
from stub.targets.arch.aarch64.pads.relocator import relocate
from stub.targets.arch.aarch64.pads.sweep import sweep
from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.pads.listing import JumpForm

BACKEND = Backend(Aarch64Emitter, relocate, JumpForm(encode_jump, JUMP_REACH), 4, sweep=sweep)
