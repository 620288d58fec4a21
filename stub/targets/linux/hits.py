"""Which stops follow when a thread reaches a breakpoint, touches watched memory or ends a step."""

from stub.targets.api.requests import Motion, Policy, Script
from stub.targets.api.stops import BreakpointHit, Stepped, Stop, WatchHit, WatchpointHit
from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux.points import watches
from stub.targets.linux.points.records import Agent
from stub.targets.linux.points.scripts import should_stop
from stub.targets.linux.thread import LinuxThread


def on_breakpoint(thread: LinuxThread, address: int) -> list[Stop]:
    if thread.passing == address:  # another mechanism at this address has already had its say
        return []
    space = thread.process.space
    records = [r for r in space.planner.breakpoints.get(address, ()) if r.inserted]
    if any(record.hook for record in records):
        space.libraries_changed()
    agents = [record.agent for record in records if record.agent]
    if agents:
        _let_agents_act(thread, agents)
    stopping = [record for record in records if not record.own and should_stop(thread, record)]
    if stopping:
        thread.face_breakpoint()
        return [BreakpointHit(thread.id, stopping[0].point.kind, address)]
    if space.ranges.has_left(thread, address):
        thread.face_breakpoint()
        return [Stepped(thread.id)]
    if agents:
        thread.acted_at = None
    if not (space.arch.triggers.can_pass and all(record.triggers for record in records)):
        thread.passing = address
    return []


def expect_return_from_handler(thread: LinuxThread) -> None:
    """gdb skips a handler with a plain breakpoint at the PC, which the thread may be set to pass.

    A breakpoint with a script is not gdb's, and must not get a second turn.
    """
    records = thread.process.space.planner.breakpoints.get(thread.pc, ())
    if any(r.inserted and not r.own and r.script == Script() for r in records):
        thread.face_breakpoint()


def _let_agents_act(thread: LinuxThread, agents: list[Agent]) -> None:
    """Once for each pass, though a thread that is stopped here faces the point again."""
    here = (thread.pc, thread.get(thread.process.arch.sp))
    if thread.acted_at != here:
        thread.acted_at = here
        for agent in agents:
            agent.act(thread)


def on_hits(
    thread: LinuxThread, fired: list[Trigger], hits: list[watches.Hit], policy: Policy
) -> list[Stop]:
    space, at_breakpoint = thread.process.space, False
    for trigger in fired:
        if trigger.kind is TriggerKind.EXECUTE:
            at_breakpoint |= trigger.address == thread.pc
        elif not (
            space.arch.triggers.stops_before_access and space.supervisor.take_care_of(thread)
        ):
            hits = hits + watches.of_trigger(thread, trigger)
    stops = _watch_stops(thread, hits, policy) if hits else []
    return stops + on_breakpoint(thread, thread.pc) if at_breakpoint else stops


def _watch_stops(thread: LinuxThread, hits: list[watches.Hit], policy: Policy) -> list[Stop]:
    addresses = {hit.record: hit.address for hit in reversed(hits) if hit.record.inserted}
    named: list[WatchHit] = []
    for record, address in reversed(addresses.items()):
        record.hits += 1
        # gdb checks every watchpoint that holds an address, so each needs only one inside it.
        if not any(hit.address in record.span for hit in named):
            named.append(WatchHit(record.point.kind, address))
    if policy.several_watch_hits and named:
        return [WatchpointHit(thread.id, tuple(named))]
    return [WatchpointHit(thread.id, (hit,)) for hit in named]


def is_client_step(thread: LinuxThread) -> bool:
    return thread.request is not None and thread.request.motion is Motion.STEP


def on_step(
    thread: LinuxThread, fired: list[Trigger], hits: list[watches.Hit], policy: Policy
) -> list[Stop]:
    thread.passing = None
    if collector := thread.process.space.collector:
        collector.stepped(thread)
    if (fired or hits) and (stops := on_hits(thread, fired, hits, policy)):
        return stops
    request = thread.request
    if request is None or request.motion is not Motion.STEP:
        return []
    if thread.pc in request.step_range:
        thread.process.space.ranges.note_step(thread, request)
        return []
    # gdb steps over a breakpoint that it finds itself on, and would skip its commands.
    for record in thread.process.space.planner.breakpoints.get(thread.pc, ()):
        if record.inserted and record.script.commands:
            should_stop(thread, record)
    return [Stepped(thread.id)]
