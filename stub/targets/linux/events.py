"""What a thread's signal, trap, step or system call stop means for the client."""

from signal import SIGSEGV, SIGTRAP

from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.interrupted import restart_if_fragile
from stub.targets.linux.points import watches
from stub.targets.linux.points.scripts import should_stop
from stub.targets.linux.points.triggers import PerfTriggers
from stub.targets.linux.status import Event, Status
from stub.targets.linux.stepping import settled_status
from stub.targets.linux.thread import LinuxThread, Place
from stub.targets.requests import Motion, PointKind, Policy
from stub.targets.stops import (
    BreakpointHit,
    Signalled,
    Stepped,
    Stop,
    SyscallReached,
    ThreadCreated,
    WatchHit,
    WatchpointHit,
)


def interpret(thread: LinuxThread, status: Status, policy: Policy) -> list[Stop]:
    """Deal with a status, and return the stops to report. With none, the thread goes on."""
    status = settled_status(thread, status)
    if thread.mask_to_restore is not None:
        ptrace.set_sigmask(thread.tid, thread.mask_to_restore)
        thread.mask_to_restore = None
    if status.event is Event.SIGNAL:
        return _on_signal(thread, status.value, policy)
    if status.event is Event.PAUSE:
        return _on_pause(thread, status.value, policy)
    if status.event is Event.BREAKPOINT:
        return _on_breakpoint(thread, thread.pc)
    if status.event is Event.STEPPED:
        return _on_step(thread, [], thread.process.space.supervisor.step_ended(thread), policy)
    return _on_entry(thread) if thread.place is Place.ENTRY else _on_exit(thread, policy)


def _on_pause(thread: LinuxThread, number: int, policy: Policy) -> list[Stop]:
    process = thread.process
    if thread.newborn:
        thread.newborn = False
        process.set_trace_options(thread.tid)
        return [ThreadCreated(thread.id)] if policy.thread_events and not thread.hidden else []
    if thread.entering_handler:
        return _on_step(thread, [], process.space.supervisor.handler_entered(thread), policy)
    restart_if_fragile(thread)
    stops = _on_hits(thread, _fired_by_perf(thread), [], policy) if thread.triggers else []
    if number == SIGTRAP:
        thread.job_stopped = False
    elif process.stop_signal_delivered and number in policy.passed_signals:
        thread.job_stopped = True
    elif process.stop_signal_delivered:
        process.stop_signal_delivered = False
        stops.append(Signalled(thread.id, number))
    return stops


def _fired_by_perf(thread: LinuxThread) -> list[Trigger]:
    """perf's signal may be queued behind the stop in hand. If so, take it out of the queue."""
    if not isinstance(thread.triggers, PerfTriggers):
        return []
    fired = thread.triggers.fired()
    if fired and any(map(siginfo.is_from_perf, ptrace.queued_signals(thread.tid))):
        mask = ptrace.get_sigmask(thread.tid)
        ptrace.set_sigmask(thread.tid, siginfo.EVERY_SIGNAL)
        while thread.process.space.tracer.run_and_wait(thread, ptrace.CONT).event is Event.PAUSE:
            if not any(map(siginfo.is_from_perf, ptrace.queued_signals(thread.tid))):
                break  # a SIGCONT has flushed it
        ptrace.set_sigmask(thread.tid, mask)
    return fired


def _on_signal(thread: LinuxThread, number: int, policy: Policy) -> list[Stop]:
    info = thread.siginfo = ptrace.get_siginfo(thread.tid)
    if thread.triggers and siginfo.is_from_perf(info):
        return _on_hits(thread, thread.triggers.fired(), [], policy)
    code = siginfo.number_and_code(info)[1]
    if number == SIGTRAP and (stops := _on_sigtrap(thread, code, policy)) is not None:
        return stops
    if (number, code) == (SIGSEGV, siginfo.SEGV_ACCERR):
        supervisor = thread.process.space.supervisor
        if supervisor.is_guard_fault(thread, siginfo.fault_address(info)):
            thread.process.signal_actions.repair(thread, SIGSEGV)
            hits = supervisor.store_for(thread)
            return [] if hits is None else _on_step(thread, [], hits, policy)
    restart_if_fragile(thread)
    stops = _on_hits(thread, _fired_by_perf(thread), [], policy) if thread.triggers else []
    if thread.reclaim_signal(number, info):
        return stops
    if number in policy.passed_signals and not _is_client_step(thread):
        thread.deliver(number)
        return stops
    return [*stops, Signalled(thread.id, number)]


def _on_sigtrap(thread: LinuxThread, code: int, policy: Policy) -> list[Stop] | None:
    """None: the signal is the program's own."""
    process = thread.process
    space, arch = process.space, process.arch
    stepped = thread.stepping and code in arch.step_codes
    if stepped or (thread.triggers and code == siginfo.TRAP_HWBKPT):
        process.signal_actions.repair(thread, SIGTRAP)
        fired = _fired_by_perf(thread) or (thread.triggers.fired() if thread.triggers else [])
        if not stepped:
            return _on_hits(thread, fired, [], policy)
        return _on_step(thread, fired, space.supervisor.step_ended(thread), policy)
    return _on_trap(thread, policy) if code == arch.trap_code else None


def _on_trap(thread: LinuxThread, policy: Policy) -> list[Stop] | None:
    process = thread.process
    traps, address = process.space.traps, thread.pc - process.arch.trap_pc_advance
    ours = traps.is_ours(address)
    if not ours and not (policy.foreign_traps and traps.is_trap(address)):
        return None
    thread.set(process.arch.pc, address)
    if not ours:
        return [BreakpointHit(thread.id, PointKind.BREAK, address)]
    process.signal_actions.repair(thread, SIGTRAP)
    return _on_breakpoint(thread, address)


def _on_breakpoint(thread: LinuxThread, address: int) -> list[Stop]:
    if thread.passing == address:  # another mechanism at this address has already had its say
        return []
    space = thread.process.space
    records = [r for r in space.planner.breakpoints.get(address, ()) if r.inserted]
    if any(record.hook for record in records):
        space.libraries_changed()
    stopping = [record for record in records if should_stop(thread, record)]
    if stopping:
        thread.face_breakpoint()
        return [BreakpointHit(thread.id, stopping[0].point.kind, address)]
    if not all(record.triggers for record in records):
        thread.passing = address
    return []


def _on_hits(
    thread: LinuxThread, fired: list[Trigger], hits: list[watches.Hit], policy: Policy
) -> list[Stop]:
    at_breakpoint = False
    for trigger in fired:
        if trigger.kind is TriggerKind.EXECUTE:
            at_breakpoint |= trigger.address == thread.pc
        else:
            hits = hits + watches.of_trigger(thread, trigger)
    stops = _watch_stops(thread, hits, policy) if hits else []
    return stops + _on_breakpoint(thread, thread.pc) if at_breakpoint else stops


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


def _is_client_step(thread: LinuxThread) -> bool:
    return thread.request is not None and thread.request.motion is Motion.STEP


def _on_step(
    thread: LinuxThread, fired: list[Trigger], hits: list[watches.Hit], policy: Policy
) -> list[Stop]:
    thread.passing = None
    if (fired or hits) and (stops := _on_hits(thread, fired, hits, policy)):
        return stops
    request = thread.request
    if request is None or request.motion is not Motion.STEP or thread.pc in request.step_range:
        return []
    # gdb steps over a breakpoint that it finds itself on, and would skip its commands.
    for record in thread.process.space.planner.breakpoints.get(thread.pc, ()):
        if record.inserted and record.script.commands:
            should_stop(thread, record)
    return [Stepped(thread.id)]


def _on_entry(thread: LinuxThread) -> list[Stop]:
    thread.passing = None
    thread.process.space.supervisor.step_ended(thread)
    thread.note_entry()
    if thread.restarting:
        thread.restarting = False
        return []
    return _caught(thread, entering=True)


def _on_exit(thread: LinuxThread, policy: Policy) -> list[Stop]:
    space = thread.process.space
    if space.supervisor.calls.has_doubtful_write(thread):
        # Another thread may have made the change. Hear from them all, and then look again.
        space.tracer.pause([t for t in space.threads if t.place is not Place.ENTRY])
        space.tracer.unhandled.append((thread, Status(Event.SYSCALL)))
        return []
    hits = space.supervisor.calls.end(thread)
    restart_if_fragile(thread)
    if thread.will_restart_call():
        thread.restarting = thread.interrupted
        stops = _on_hits(thread, [], hits, policy)
        return stops if thread.restarting else stops + _caught(thread, entering=False)
    if caught := _caught(thread, entering=False):
        return _on_hits(thread, [], hits, policy) + caught
    return _on_step(thread, [], hits, policy)


def _caught(thread: LinuxThread, entering: bool) -> list[Stop]:
    wanted = thread.process.caught_syscalls
    if wanted is None or thread.call.number not in wanted:
        return []
    return [SyscallReached(thread.id, thread.call.number, entering)]
