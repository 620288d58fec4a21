"""Which stops follow when a thread reaches a point or a system call, or ends a step."""

from collections.abc import Callable, Sequence
from functools import partial

from stub.targets.api.stops import (
    BreakpointHit,
    Stepped,
    Stop,
    SyscallReached,
    WatchHit,
    WatchpointHit,
)
from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.points.costs import Cause
from stub.targets.linux.points.watches import Hit
from stub.targets.linux.tracee import State

Handler = Callable[[LinuxThread], list[Stop]]
# This has a handler run for a stopped thread after every status that has already arrived.
Defer = Callable[[LinuxThread, Handler], None]


def on_breakpoint(thread: LinuxThread) -> list[Stop]:
    points, pc = thread.points, thread.tracee.registers.pc
    if thread.errands.finish_if_returned():
        return []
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


def on_hits(thread: LinuxThread, hits: list[Hit], fired: Sequence[Trigger] = ()) -> list[Stop]:
    at_breakpoint = False
    for trigger in fired:
        if trigger.kind is TriggerKind.EXECUTE:
            at_breakpoint = at_breakpoint or trigger.address == thread.tracee.registers.pc
        else:
            hits = hits + thread.points.trigger_hits(trigger)
    stops = _watch_stops(thread, hits) if hits else []
    return stops + on_breakpoint(thread) if at_breakpoint else stops


def on_syscall_entry(thread: LinuxThread) -> list[Stop]:
    thread.points.note_syscall_entry()
    thread.points.charge_to(thread.process.space_points.neediest, Cause.CALL)
    return caught_call(thread, entering=True) if thread.restarts.on_entry() else []


def caught_call(thread: LinuxThread, entering: bool) -> list[Stop]:
    wanted, number = thread.process.caught_syscalls, thread.tracee.syscall.current.number
    return [SyscallReached(thread.id, number, entering)] if wanted and number in wanted else []


def on_earlier_changes(defer: Defer, thread: LinuxThread) -> list[Stop]:
    """Watched memory has changed before the thread could. First see if another thread did it."""
    points = thread.process.space_points
    if points.space.in_user_code():
        points.space.stop_user_code()
        defer(thread, partial(on_earlier_changes, defer))
        return []
    stops = on_hits(thread, thread.points.earlier_hits())
    if stops and thread.tracee.state is State.SYSCALL_ENTRY:
        points.injector.put_off_syscall(thread.tracee)
    return stops


def after_others_changes(defer: Defer, thread: LinuxThread, stops: list[Stop]) -> list[Stop]:
    """Filtered calls have not been compared, so a change may have come first and gone unnoticed."""
    points = thread.process.space_points
    if not points.may_have_missed_change():
        return stops
    points.space.stop_user_code()
    if points.space.tracer.statuses:
        defer(thread, lambda _: after_others_changes(defer, thread, stops))
        return []
    return on_hits(thread, thread.points.missed_hits()) + stops


def _watch_stops(thread: LinuxThread, hits: list[Hit]) -> list[Stop]:
    addresses = {hit.record: hit.address for hit in reversed(hits) if hit.record.inserted}
    named: list[WatchHit] = []
    for record, address in reversed(addresses.items()):
        record.count_hit()
        # gdb checks every watchpoint that holds an address, so each needs only one inside it.
        if not any(hit.address in record.span for hit in named):
            named.append(WatchHit(record.point.kind, address))
    return [WatchpointHit(thread.id, tuple(named))] if named else []


def on_step(thread: LinuxThread, hits: list[Hit], fired: Sequence[Trigger] = ()) -> list[Stop]:
    thread.points.note_step()
    if (fired or hits) and (stops := on_hits(thread, hits, fired)):
        return stops
    if not thread.has_step_request() or thread.continues_range():
        return []
    thread.points.run_commands_at_pc()
    return [Stepped(thread.id)]
