"""Which stops follow when a thread reaches a breakpoint, touches watched memory or ends a step."""

from collections.abc import Sequence

from stub.targets.api.requests import Policy
from stub.targets.api.stops import BreakpointHit, Stepped, Stop, WatchHit, WatchpointHit
from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.points.watches import Hit


def on_breakpoint(thread: LinuxThread) -> list[Stop]:
    points, pc = thread.points, thread.tracee.registers.pc
    if points.passing == pc:  # Another mechanism at this address has already given it its turn.
        return []
    if record := points.take_turn(pc):
        points.face_breakpoint()
        return [BreakpointHit(thread.id, record.point.kind, pc)]
    if thread.range_step and thread.range_step.has_left(pc):
        points.face_breakpoint()
        return [Stepped(thread.id)]
    points.pass_breakpoint(pc)
    return []


def on_hits(
    thread: LinuxThread, fired: Sequence[Trigger], hits: list[Hit], policy: Policy
) -> list[Stop]:
    at_breakpoint = False
    for trigger in fired:
        if trigger.kind is TriggerKind.EXECUTE:
            at_breakpoint |= trigger.address == thread.tracee.registers.pc
        else:
            hits = hits + thread.points.trigger_hits(trigger)
    stops = _watch_stops(thread, hits, policy) if hits else []
    return stops + on_breakpoint(thread) if at_breakpoint else stops


def _watch_stops(thread: LinuxThread, hits: list[Hit], policy: Policy) -> list[Stop]:
    addresses = {hit.record: hit.address for hit in reversed(hits) if hit.record.inserted}
    named: list[WatchHit] = []
    for record, address in reversed(addresses.items()):
        record.count_hit()
        # gdb checks every watchpoint that holds an address, so each needs only one inside it.
        if not any(hit.address in record.span for hit in named):
            named.append(WatchHit(record.point.kind, address))
    if policy.several_watch_hits and named:
        return [WatchpointHit(thread.id, tuple(named))]
    return [WatchpointHit(thread.id, (hit,)) for hit in named]


def on_step(
    thread: LinuxThread, fired: Sequence[Trigger], hits: list[Hit], policy: Policy
) -> list[Stop]:
    thread.points.note_step()
    if (fired or hits) and (stops := on_hits(thread, fired, hits, policy)):
        return stops
    if not thread.has_step_request or thread.continues_range():
        return []
    thread.points.run_commands_at_pc()
    return [Stepped(thread.id)]
