"""What a thread's signal, trap, step or system call stop means for the client."""

from signal import SIGILL, SIGSEGV, SIGTRAP

from stub.targets.api.requests import PointKind, Policy
from stub.targets.api.stops import (
    BreakpointHit,
    Signalled,
    Stop,
    SyscallReached,
    ThreadCreated,
)
from stub.targets.arch.triggers import Trigger
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.hits import is_client_step, on_breakpoint, on_hits, on_step
from stub.targets.linux.interrupted import restart_if_fragile, restore_timeout, shorten_timeout
from stub.targets.linux.points import watches
from stub.targets.linux.points.triggers import PerfTriggers
from stub.targets.linux.status import Event, Status
from stub.targets.linux.stepping import settled_status
from stub.targets.linux.thread import LinuxThread, Place


def interpret(thread: LinuxThread, status: Status, policy: Policy) -> list[Stop]:
    """Deal with a status, and return the stops to report. With none, the thread goes on."""
    status = settled_status(thread, status)
    if thread.mask_to_restore is not None:
        ptrace.set_sigmask(thread.tid, thread.mask_to_restore)
        thread.mask_to_restore = None
    supervisor = thread.process.space.supervisor
    match status.event:
        case Event.SYSCALL:
            return _on_entry(thread) if thread.place is Place.ENTRY else _on_exit(thread, policy)
        case Event.SIGNAL:
            return _on_signal(thread, status.value, policy)
        case Event.BREAKPOINT:
            return on_breakpoint(thread, thread.pc)
        case Event.WATCHPOINT:
            return on_hits(thread, [], supervisor.hits_ahead(thread), policy)
        case Event.RETURNED:
            return _on_return(thread, policy)
        case Event.STEPPED:
            return on_step(thread, [], supervisor.step_ended(thread), policy)
    return _on_pause(thread, status.value, policy)


def _leave_pad(thread: LinuxThread) -> bool:
    """Return whether the thread was in a pad's test, where nothing it did was the program's."""
    origin = thread.process.space.pads.leave(thread)
    if origin is None or not origin.testing:
        return False
    if thread.triggers:
        _ = _fired_by_perf(thread) or thread.triggers.fired()
    return True


def _on_pause(thread: LinuxThread, number: int, policy: Policy) -> list[Stop]:
    process = thread.process
    if thread.newborn:
        thread.newborn = False
        process.set_trace_options(thread.tid)
        return [ThreadCreated(thread.id)] if policy.thread_events and not thread.hidden else []
    if thread.entering_handler:
        return on_step(thread, [], process.space.supervisor.handler_entered(thread), policy)
    _leave_pad(thread)
    restart_if_fragile(thread)
    thread.asleep = thread.was_cut_short()
    stops = on_hits(thread, _fired_by_perf(thread), [], policy) if thread.triggers else []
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
    was_testing = _leave_pad(thread)
    if siginfo.is_from_perf(info):
        if was_testing:  # the condition reads watched memory, and would do so again: test it here
            return on_breakpoint(thread, thread.pc)
        return on_hits(thread, thread.triggers.fired() if thread.triggers else [], [], policy)
    if number == SIGSEGV and (thread.known_mask or 0) & siginfo.bit(number):
        info = _unmerge_fault(thread, info)
    if siginfo.is_fault(info):
        if was_testing:  # the condition is true, or has met a guard or a fault: test it here
            thread.process.signal_actions.repair(thread, number)
            return on_breakpoint(thread, thread.pc)
        if (stops := _on_fault(thread, info, policy)) is not None:
            return stops
    restart_if_fragile(thread)
    stops = on_hits(thread, _fired_by_perf(thread), [], policy) if thread.triggers else []
    if thread.outbox.reclaim(number, info):
        return stops
    if number in policy.passed_signals and not is_client_step(thread):
        thread.deliver(number)
        return stops
    return [*stops, Signalled(thread.id, number)]


def _unmerge_fault(thread: LinuxThread, info: bytes) -> bytes:
    """A blocked signal can only have been forced. One that was pending then stands for both."""
    if siginfo.is_fault(info):
        return info
    thread.deliver(SIGSEGV)
    address = thread.process.space.supervisor.guess_fault_address(thread)
    return siginfo.make(SIGSEGV, siginfo.SEGV_ACCERR, address)


def _on_fault(thread: LinuxThread, info: bytes, policy: Policy) -> list[Stop] | None:
    """None: the signal is the program's own."""
    space, (number, code) = thread.process.space, siginfo.number_and_code(info)
    if number == SIGTRAP:
        return _on_sigtrap(thread, code, policy)
    if number == SIGILL and space.pads.has_caught(thread.pc):
        thread.process.signal_actions.repair(thread, number)
        return []
    denied = (number, code) == (SIGSEGV, siginfo.SEGV_ACCERR)
    address = siginfo.fault_address(info)
    if not (denied and space.supervisor.is_guard_fault(thread, address)):
        # gdb has functions return to a breakpoint on the stack, where no trap can run.
        at_breakpoint = denied and address == thread.pc and address in space.planner.breakpoints
        stops = on_breakpoint(thread, address) if at_breakpoint else []
        if stops:
            thread.process.signal_actions.repair(thread, number)
        return stops or None
    thread.process.signal_actions.repair(thread, number)
    hits = space.supervisor.store_for(thread)
    return [] if hits is None else on_step(thread, [], hits, policy)


def _on_sigtrap(thread: LinuxThread, code: int, policy: Policy) -> list[Stop] | None:
    process = thread.process
    space, arch = process.space, process.arch
    stepped = thread.stepping and arch.is_step_end(code)
    if stepped or (thread.triggers and code == siginfo.TRAP_HWBKPT):
        process.signal_actions.repair(thread, SIGTRAP)
        fired = _fired_by_perf(thread) or (thread.triggers.fired() if thread.triggers else [])
        if not stepped:
            return on_hits(thread, fired, [], policy)
        arch.hide_step(thread.stepped_code, thread, space.memory)
        return on_step(thread, fired, space.supervisor.step_ended(thread), policy)
    address = arch.trap_address(thread.pc, code)
    return None if address is None else _on_trap(thread, address, policy)


def _on_trap(thread: LinuxThread, address: int, policy: Policy) -> list[Stop] | None:
    process = thread.process
    space = process.space
    ours = space.traps.was_planted(address) or space.pads.has_caught(address)
    if not ours and not (policy.foreign_traps and space.holds_own_trap(address)):
        return None
    thread.set(process.arch.pc, address)
    if not ours:
        return [BreakpointHit(thread.id, PointKind.BREAK, address)]
    process.signal_actions.repair(thread, SIGTRAP)
    return on_breakpoint(thread, address)


def _on_entry(thread: LinuxThread) -> list[Stop]:
    thread.passing = None
    thread.process.space.supervisor.step_ended(thread)
    thread.note_entry()
    shorten_timeout(thread)
    if thread.restarting:
        thread.restarting = False
        return []
    return _caught(thread, entering=True)


def _on_exit(thread: LinuxThread, policy: Policy) -> list[Stop]:
    space = thread.process.space
    thread.changed_in_call = space.supervisor.calls.end(thread)
    restore_timeout(thread)
    restart_if_fragile(thread)
    if thread.changed_in_call and len(space.threads) > 1:
        # Another thread may have made the change. Hear from them all, and then look again.
        space.stop_user_code()
        space.tracer.unhandled.append((thread, Status(Event.RETURNED)))
        return []
    return _on_return(thread, policy)


def _on_return(thread: LinuxThread, policy: Policy) -> list[Stop]:
    space, changed = thread.process.space, thread.changed_in_call
    hits = watches.changes(space, space.planner.watches, changed) if changed else []
    if thread.will_restart_call():
        thread.restarting = thread.asleep = thread.interrupted
        stops = on_hits(thread, [], hits, policy)
        return stops if thread.restarting else stops + _caught(thread, entering=False)
    if caught := _caught(thread, entering=False):
        return on_hits(thread, [], hits, policy) + caught
    return on_step(thread, [], hits, policy)


def _caught(thread: LinuxThread, entering: bool) -> list[Stop]:
    wanted = thread.process.caught_syscalls
    if wanted is None or thread.call.number not in wanted:
        return []
    return [SyscallReached(thread.id, thread.call.number, entering)]
