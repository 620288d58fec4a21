"""Copies of aarch64 instructions that work at another address."""

from stub.targets.arch.bits import field, signed_field
from stub.targets.arch.pads import NoPad, Origin
from stub.targets.pads.aarch64.emitter import Aarch64Emitter
from stub.targets.pads.aarch64.jumps import jump
from stub.targets.pads.backend import Copied
from stub.targets.pads.listing import Label, Listing, word

_LR = 30
_FRAME = 16

# Each is a mask, and what it leaves of the instruction.
_Pattern = tuple[int, int]
_B, _BL = (0xFC000000, 0x14000000), (0xFC000000, 0x94000000)
_B_COND, _CBZ, _TBZ = (0xFF000000, 0x54000000), (0x7E000000, 0x34000000), (0x7E000000, 0x36000000)
_BLR = (0xFFFFFC1F, 0xD63F0000)
_BLR_TO_BR = 1 << 21
_BR_OR_RET = (0xFEA00000, 0xD6000000)
_SYSTEM = (0xFF000000, 0xD5000000)
_BRANCH_GROUP = (0x1C000000, 0x14000000)
_ADR = (0x1F000000, 0x10000000)
_LOAD_LITERAL = (0x3B000000, 0x18000000)
_LOAD_EXCLUSIVE = ((0x3FE00000, 0x08400000), (0xBFE00000, 0x88600000))
_STORE_EXCLUSIVE = ((0x3FE00000, 0x08000000), (0xBFE00000, 0x88200000))
# bti, and paciasp and pacibsp, which count as one.
_BRANCH_TARGETS = ((0xFFFFFF3F, 0xD503241F), (0xFFFFFFBF, 0xD503233F))

_REFUSED = {
    "is a system call": ((0xFFE0001F, 0xD4000001),),
    "is a trap": ((0xFF000000, 0xD4000000), (0xFFFF0000, 0)),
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
# From a literal load's vector bit and size field to the same load through a register.
_LOADS = {
    (0, 0): 0xB9400000,
    (0, 1): 0xF9400000,
    (0, 2): 0xB9800000,
    (0, 3): 0xF9800000,
    (1, 0): 0xBD400000,
    (1, 1): 0xFD400000,
    (1, 2): 0x3DC00000,
}


def relocate(listing: Listing, code: bytes, pc: int) -> Copied:
    words = [int.from_bytes(code[n : n + 4], "little") for n in range(0, len(code) - 3, 4)]
    if reason := _refusal(words):
        raise NoPad(f"the instruction at {pc:#x} {reason}")
    instruction = words[0]
    if _is(instruction, _BRANCH_GROUP) and not _is(instruction, _SYSTEM, _BR_OR_RET):
        _branch(listing, instruction, pc)
    elif _is(instruction, _ADR):
        shift = 12 * field(instruction, 31, 31)  # adrp counts in pages
        distance = _distance(instruction, 23, 5) | field(instruction, 30, 29)
        Aarch64Emitter(listing).literal(field(instruction, 4, 0), (pc >> shift) + distance << shift)
    elif _is(instruction, _LOAD_LITERAL):
        _load_literal(listing, instruction, pc)
    else:
        listing.emit(word(instruction))
    pinned = "must stay for indirect branches" if _is(instruction, *_BRANCH_TARGETS) else None
    return Copied(4, _is(instruction, _BL, _BLR), pinned)


def _is(instruction: int, *patterns: _Pattern) -> bool:
    return any(instruction & mask == value for mask, value in patterns)


def _distance(instruction: int, high: int, low: int) -> int:
    return 4 * signed_field(instruction, high, low)


def _refusal(words: list[int]) -> str | None:
    if not words:
        return "is unknown"
    exclusives = [w for w in words if _is(w, *_LOAD_EXCLUSIVE, *_STORE_EXCLUSIVE)]
    if exclusives and (exclusives[0] == words[0] or _is(exclusives[0], *_STORE_EXCLUSIVE)):
        return "is part of an atomic sequence"
    return next((why for why, patterns in _REFUSED.items() if _is(words[0], *patterns)), None)


def _branch(listing: Listing, instruction: int, pc: int) -> None:
    if _is(instruction, _B, _BL):
        target = pc + _distance(instruction, 25, 0)
        if _is(instruction, _BL):
            Aarch64Emitter(listing).literal(_LR, pc + 4)
            listing.arrive(target)
        jump(listing, target)
    elif _is(instruction, _B_COND, _CBZ, _TBZ):
        _conditional(listing, instruction, pc, high=18 if _is(instruction, _TBZ) else 23)
    elif _is(instruction, _BLR) and (register := field(instruction, 9, 5)) < _LR:
        Aarch64Emitter(listing).literal(_LR, pc + 4)
        listing.origin = Origin(0, pc_base=listing.register_name(register))
        listing.emit(word(instruction ^ _BLR_TO_BR))
    else:
        raise NoPad(f"the instruction at {pc:#x} is a branch that cannot be moved")


def _conditional(listing: Listing, instruction: int, pc: int, high: int) -> None:
    """It reaches too short a way. Taken, the copy skips to a jump."""
    target, onward = pc + _distance(instruction, high, 5), Label()
    listing.emit(word(instruction ^ (field(instruction, high, 5) ^ 2) << 5))
    listing.arrive(pc + 4)
    jump(listing, onward)
    listing.arrive(target)
    jump(listing, target)
    listing.place(onward)


def _load_literal(listing: Listing, instruction: int, pc: int) -> None:
    """Borrow a register for the address, so that a fault finds the destination as it was."""
    load = _LOADS.get((field(instruction, 26, 26), field(instruction, 31, 30)))
    if load is None:
        raise NoPad(f"the instruction at {pc:#x} is unknown")
    emitter, destination = Aarch64Emitter(listing), field(instruction, 4, 0)
    borrowed = 1 if destination == 0 else 0
    emitter.move_stack(-_FRAME)
    listing.origin = Origin(pc, _FRAME)
    emitter.save(borrowed, 0)
    listing.origin = Origin(pc, _FRAME, ((listing.register_name(borrowed), 0),))
    emitter.literal(borrowed, pc + _distance(instruction, 23, 5))
    listing.emit(word(load | borrowed << 5 | destination))
    listing.origin = listing.origin._replace(pc=pc + 4)
    emitter.restore(borrowed, 0)
    emitter.move_stack(_FRAME)
