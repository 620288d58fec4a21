"""Copies of aarch64 instructions that work at another address."""

from stub.targets.arch.aarch64 import encoding as a64
from stub.targets.arch.aarch64.encoding import matches
from stub.targets.arch.aarch64.pads.emitter import Aarch64Emitter
from stub.targets.arch.instructions import is_in_sequence
from stub.targets.arch.pads import NoPad, Origin, backend
from stub.targets.arch.pads.listing import Listing
from stub.targets.bits import field, pack32, signed_field

_LR = 30
_FRAME = 16

_BLR = (0xFFFFFC1F, 0xD63F0000)
_BLR_TO_BR = 1 << 21
_BR_OR_RET = (0xFEA00000, 0xD6000000)
_SYSTEM = (0xFF000000, 0xD5000000)
_BRANCH_GROUP = (0x1C000000, 0x14000000)
_ADR = (0x1F000000, 0x10000000)
# An indirect branch may land on bti, and also on paciasp and pacibsp.
_BRANCH_TARGETS = ((0xFFFFFF3F, 0xD503241F), (0xFFFFFFBF, 0xD503233F))

_REFUSED = {
    "is a system call": ((0xFFE0001F, 0xD4000001),),
    "is a trap": (a64.EXCEPTION, a64.UDF),
    "is unknown": ((0x9E000000, 0), (0x1A000000, 0x02000000)),
    # movprfx, and the three-part copies and fills.
    "must stay beside the next one": (
        (0xFFFFFC00, 0x0420BC00),
        (0xFF3EE000, 0x04102000),
        (0x3B200C00, 0x19000400),
    ),
    # FEAT_PAuth_LR: paci*sppc, auti*sppc, reta*sppc and pacm.
    "signs its own address": (
        (0xFFFFDBFF, 0xDAC183FE),
        (0xFFC0001F, 0xF380001F),
        (0xFFC0001F, 0x5500001F),
        (0xFFFFFFFF, 0xD50324FF),
    ),
}
# Maps a literal load's vector bit and size field to the same load through a register.
_LOADS = {
    (0, 0): 0xB9400000,
    (0, 1): 0xF9400000,
    (0, 2): 0xB9800000,
    (0, 3): 0xF9800000,
    (1, 0): 0xBD400000,
    (1, 1): 0xFD400000,
    (1, 2): 0x3DC00000,
}


def relocate(listing: Listing, code: bytes, pc: int) -> backend.Copied:
    if reason := _refusal(code):
        raise NoPad(f"the instruction at {pc:#x} {reason}")
    word = a64.first_word(code)
    if matches(word, _BRANCH_GROUP) and not matches(word, _SYSTEM, _BR_OR_RET):
        _branch(listing, word, pc)
    elif matches(word, _ADR):
        shift = 12 * field(word, 31, 31)  # adrp counts in pages
        distance = 4 * signed_field(word, 23, 5) | field(word, 30, 29)
        Aarch64Emitter(listing).literal(field(word, 4, 0), (pc >> shift) + distance << shift)
    elif matches(word, a64.LOAD_LITERAL):
        _load_literal(listing, word, pc)
    else:
        listing.emit(pack32(word))
    pinned = "must stay for indirect branches" if matches(word, *_BRANCH_TARGETS) else None
    return backend.Copied(4, matches(word, a64.BL, _BLR), pinned)


def _refusal(code: bytes) -> str | None:
    instructions = [code[n : n + 4] for n in range(0, len(code) - 3, 4)]
    if not instructions:
        return "is unknown"
    if is_in_sequence(instructions, a64.is_load_exclusive, a64.is_store_exclusive):
        return "is part of an atomic sequence"
    word = a64.first_word(code)
    return next((why for why, patterns in _REFUSED.items() if matches(word, *patterns)), None)


def _branch(listing: Listing, word: int, pc: int) -> None:
    bits = a64.distance_field(word)
    if bits and matches(word, a64.B):
        listing.jump(a64.target(word, pc, *bits))
    elif bits and matches(word, a64.BL):
        Aarch64Emitter(listing).literal(_LR, pc + 4)
        listing.leave(a64.target(word, pc, *bits))
    elif bits and matches(word, a64.B_COND, a64.CBZ, a64.TBZ):
        # These cannot reach far enough, so the copy gets a distance of 2 and skips one jump.
        listing.emit(pack32(word ^ (field(word, *bits) ^ 2) << 5))
        listing.leave_if_taken(pc + 4, a64.target(word, pc, *bits))
    elif matches(word, _BLR) and (register := field(word, 9, 5)) < _LR:
        Aarch64Emitter(listing).literal(_LR, pc + 4)
        listing.origin = Origin(0, pc_base=f"x{register}")
        listing.emit(pack32(word ^ _BLR_TO_BR))
    else:
        raise NoPad(f"the instruction at {pc:#x} is a branch that cannot be moved")


def _load_literal(listing: Listing, word: int, pc: int) -> None:
    """Borrow a register for the address, so that a fault finds the destination as it was."""
    load = _LOADS.get((field(word, 26, 26), field(word, 31, 30)))
    if load is None:
        raise NoPad(f"the instruction at {pc:#x} is unknown")
    emitter, destination = Aarch64Emitter(listing), field(word, 4, 0)
    borrowed = 1 if destination == 0 else 0
    emitter.stack_address(emitter.sp, -_FRAME)
    listing.origin = Origin(pc, _FRAME)
    emitter.save(borrowed, 0)
    listing.origin = Origin(pc, _FRAME, ((emitter.name(borrowed), 0),))
    emitter.literal(borrowed, a64.target(word, pc, 23, 5))
    listing.emit(pack32(load | borrowed << 5 | destination))
    listing.origin = listing.origin._replace(pc=pc + 4)
    emitter.restore(borrowed, 0)
    emitter.stack_address(emitter.sp, _FRAME)
