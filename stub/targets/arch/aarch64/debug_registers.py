"""Breakpoint and watchpoint registers, through their two regsets."""

import struct
from collections.abc import Sequence

from stub.targets.arch import TRAP_HWBKPT, instructions, triggers
from stub.targets.arch.registers import Probe
from stub.targets.arch.triggers import Trigger, TriggerKind, UserArea
from stub.targets.spans import untagged

NT_ARM_HW_BREAK = 0x402
NT_ARM_HW_WATCH = 0x403

_KINDS = {
    NT_ARM_HW_BREAK: frozenset({TriggerKind.EXECUTE}),
    NT_ARM_HW_WATCH: frozenset({TriggerKind.WRITE, TriggerKind.ACCESS}),
}

# A regset is a header, whose first byte counts the slots, then each slot's address and control.
_HEADER_SIZE = 8
_SLOT = struct.Struct("<QI4x")
_UNUSED = _SLOT.pack(0, 0)
_ENABLED_IN_USER_MODE = 0b101
_KIND_BITS = {TriggerKind.EXECUTE: 0, TriggerKind.WRITE: 2, TriggerKind.ACCESS: 3}


def probe_slots(probe: Probe) -> list[int]:
    """The number of breakpoint registers, and the number of watchpoint registers."""
    return [(probe(note) or b"\0")[0] for note in _KINDS]


def trigger_model(break_slots: int, watch_slots: int) -> triggers.TriggerModel:
    return triggers.TriggerModel(
        pools=tuple(map(triggers.Pool, _KINDS.values(), (break_slots, watch_slots))),
        reach=lambda address, length: min(length, 8 - address % 8),
        ptrace=triggers.PtraceAccess(program, fired),
        perf_works=False,  # under ptrace, hits after the first are lost
        stops_before_access=True,
    )


def program(area: UserArea, old: Sequence[Trigger], new: Sequence[Trigger]) -> None:
    """Write no more slots than needed: the kernel reserves every one that is written."""
    for note, kinds in _KINDS.items():
        before, after = ([_slot(t) for t in armed if t.kind in kinds] for armed in (old, new))
        if before != after:
            slots = b"".join(after) + _UNUSED * (len(before) - len(after))
            area.write_regset(note, bytearray(_HEADER_SIZE) + slots)


def fired(_: UserArea, armed: Sequence[Trigger], cause: triggers.Cause) -> list[Trigger]:
    """The CPU reports some address that the instruction touches, which may not be watched."""
    if cause.code != TRAP_HWBKPT:
        return []
    address = untagged(cause.address)
    if address == cause.pc:
        reached = [t for t in armed if t.kind is TriggerKind.EXECUTE and t.address == address]
        if reached:
            return reached
    watches = [trigger for trigger in armed if trigger.kind is not TriggerKind.EXECUTE]
    accesses = cause.accesses() or ()
    touched = [watch for watch in watches if any(_trips(access, watch) for access in accesses)]
    return touched or _nearest(watches, address)


def _slot(trigger: Trigger) -> bytes:
    kind, address, length = trigger
    if kind is not TriggerKind.EXECUTE:
        selected = (1 << length) - 1 << address % 8
        address -= address % 8
    elif address % 4:  # no instruction starts here, and the kernel would round the address down
        return _UNUSED
    else:
        selected = 0b1111
    return _SLOT.pack(address, selected << 5 | _KIND_BITS[kind] << 3 | _ENABLED_IN_USER_MODE)


def _trips(access: instructions.Access, watch: Trigger) -> bool:
    overlaps = -watch.length < watch.address - access.address < access.length
    return overlaps and (access.writes or watch.kind is TriggerKind.ACCESS)


def _nearest(watches: list[Trigger], address: int) -> list[Trigger]:
    def distance(watch: Trigger) -> int:
        return max(0, watch.address - address, address - (watch.address + watch.length - 1))

    least = min(map(distance, watches), default=0)
    return [watch for watch in watches if distance(watch) == least]
