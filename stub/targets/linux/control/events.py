"""Acts on a thread's stop: observes it, has it classified, and runs the handler for its cause.

A handler returns the stops to report. If there are none, the thread goes on.
"""

from collections.abc import Callable
from signal import SIGSEGV, SIGTRAP

from stub.targets.api.requests import PointKind, Policy
from stub.targets.api.stops import BreakpointHit, Signalled, Stop, SyscallReached, ThreadCreated
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.control.classifier import Cause, Observation, classify
from stub.targets.linux.control.hits import on_breakpoint, on_hits, on_step
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.kernel.status import Event, Status
from stub.targets.linux.tracee.state import State

# Queues a cause, to be handled after every status that has already arrived.
Defer = Callable[[LinuxThread, Cause], None]


class Events:
    def __init__(self, policy: Policy, defer: Defer) -> None:
        self._policy = policy
        self._defer = defer
        self._handlers: dict[Cause, Callable[[LinuxThread, Observation], list[Stop]]] = {
            Cause.BIRTH: self._on_birth,
            Cause.INTERRUPT: self._on_interrupt,
            Cause.HANDLER_ENTRY: self._on_handler_entry,
            Cause.SYSCALL_ENTRY: self._on_syscall_entry,
            Cause.SYSCALL_EXIT: self._on_syscall_exit,
            Cause.SYSCALL_RETURN: self._on_syscall_return,
            Cause.TRIGGER: self._on_trigger,
            Cause.STEP: self._on_step,
            Cause.STEP_TRAP: self._on_step_trap,
            Cause.TRAP: _on_trap,
            Cause.BRANCH_INTO_JUMP: _on_branch_into_jump,
            Cause.PROGRAMS_TRAP: self._on_programs_trap,
            Cause.PAD_CONDITION: _on_breakpoint,
            Cause.GUARD_FAULT: self._on_guard_fault,
            Cause.UNEXECUTABLE_BREAKPOINT: self._on_unexecutable_breakpoint,
            Cause.SIGNAL: self._on_signal,
            Cause.BREAKPOINT_AHEAD: _on_breakpoint,
            Cause.WATCHPOINT_AHEAD: self._on_watchpoint_ahead,
        }

    def on_status(self, thread: LinuxThread, status: Status) -> list[Stop]:
        tracee = thread.tracee
        status = thread.process.space.tracer.past_overtaken_fault(tracee, status)
        tracee.signals.restore_mask()
        if status.event is Event.SIGNAL:
            seen = _observe_signal(thread, status.value)
        else:
            seen = Observation(tracee.state, status.value)
        return self._handlers[classify(seen, tracee.plan, tracee.arch, thread.points)](thread, seen)

    def on_deferred(self, thread: LinuxThread, cause: Cause) -> list[Stop]:
        thread.tracee.signals.restore_mask()
        return self._handlers[cause](thread, Observation(thread.tracee.state))

    def _on_birth(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        thread.tracee.set_options()
        wanted = self._policy.thread_events and not thread.hidden
        return [ThreadCreated(thread.id)] if wanted else []

    def _on_interrupt(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        process, signals = thread.process, thread.tracee.signals
        _leave_pad(thread)
        thread.restarts.on_interrupt()
        stops = on_hits(thread, _fired_by_perf(thread), [], self._policy)
        if seen.number == SIGTRAP:
            signals.in_group_stop = False
        elif process.expects_group_stop and seen.number in self._policy.passed_signals:
            signals.in_group_stop = True
        elif process.expects_group_stop:
            process.expect_group_stop(False)
            stops.append(Signalled(thread.id, seen.number))
        return stops

    def _on_signal(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        """The signal is the program's own."""
        signals = thread.tracee.signals
        if seen.number == SIGSEGV:
            thread.points.accesses.note_programs_fault(siginfo.fault_address(seen.info))
        thread.restarts.restart_if_failed()
        stops = on_hits(thread, _fired_by_perf(thread), [], self._policy)
        if signals.reclaim(seen.info):
            return stops
        if seen.number in self._policy.passed_signals and not thread.has_step_request:
            signals.deliver(seen.number)
            return stops
        return [*stops, Signalled(thread.id, seen.number)]

    def _on_handler_entry(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        return on_step(thread, [], thread.points.accesses.handler_entered(), self._policy)

    def _on_trigger(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        _repair(thread, seen)
        return on_hits(thread, thread.tracee.fired_triggers(), [], self._policy)

    def _on_step(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        tracee, memory = thread.tracee, thread.process.space.memory
        _repair(thread, seen)
        fired = _fired(thread)
        tracee.arch.hide_step(tracee.plan.instruction, tracee.registers, memory)
        return on_step(thread, fired, thread.points.accesses.step_ended(), self._policy)

    def _on_step_trap(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        return on_step(thread, [], thread.points.accesses.step_ended(), self._policy)

    def _on_watchpoint_ahead(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        return on_hits(thread, [], thread.points.accesses.hits_ahead(), self._policy)

    def _on_programs_trap(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        if not self._policy.foreign_traps:
            return self._on_signal(thread, seen)
        _rewind_to_trap(thread, seen)
        return [BreakpointHit(thread.id, PointKind.BREAK, thread.tracee.registers.pc)]

    def _on_guard_fault(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        thread.points.accesses.note_fault(siginfo.fault_address(seen.info))
        _repair(thread, seen)
        hits = thread.points.accesses.emulate_store()
        if hits is None:
            return []  # The thread will claim the address, and be stepped with the guard open.
        thread.points.face_breakpoint()
        return on_step(thread, [], hits, self._policy)

    def _on_unexecutable_breakpoint(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        thread.points.accesses.note_programs_fault(seen.pc)
        if stops := on_breakpoint(thread):
            _repair(thread, seen)
        return stops or self._on_signal(thread, seen)

    def _on_syscall_entry(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        thread.points.note_syscall_entry()
        thread.tracee.syscall.note(thread.tracee.syscall.entering())
        return _caught(thread, entering=True) if thread.restarts.on_entry() else []

    def _on_syscall_exit(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        process, call = thread.process, thread.tracee.syscall.current
        has_changed_watch = thread.points.syscall.end()
        process.signal_actions.note_syscall(call)
        process.space_points.monitor.after_syscall(call)
        thread.restarts.on_exit()
        if has_changed_watch and len(process.space.threads) > 1:
            # Another thread may have made the change. Hear from them all, and then look again.
            process.space.stop_user_code()
            self._defer(thread, Cause.SYSCALL_RETURN)
            return []
        return self._on_syscall_return(thread, seen)

    def _on_syscall_return(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        hits, caught = thread.points.syscall.hits(), _caught(thread, entering=False)
        if thread.tracee.will_restart_syscall():
            is_our_doing = thread.restarts.on_restart()
            return on_hits(thread, [], hits, self._policy) + ([] if is_our_doing else caught)
        if caught:
            return on_hits(thread, [], hits, self._policy) + caught
        return on_step(thread, [], hits, self._policy)


def _observe_signal(thread: LinuxThread, number: int) -> Observation:
    tracee = thread.tracee
    info, was_testing = tracee.signals.receive(), _leave_pad(thread)
    was_blocked = (tracee.signals.known_mask or 0) & siginfo.bit(number)
    if number == SIGSEGV and was_blocked and not siginfo.is_fault(info):
        # A blocked signal arrives only when a fault forces it. The kernel has merged the fault with
        # a SIGSEGV that was pending, so keep that one for the program and make up the fault.
        tracee.signals.deliver(SIGSEGV)
        address = thread.points.accesses.guess_fault_address()
        info = siginfo.make(SIGSEGV, siginfo.SEGV_ACCERR, address)
    pc, by_ptrace = tracee.registers.pc, tracee.triggers.by_ptrace
    return Observation(State.SIGNAL_STOP, number, info, pc, was_testing, by_ptrace)


def _leave_pad(thread: LinuxThread) -> bool:
    was_testing = thread.points.leave_pad()
    if was_testing:
        _fired(thread)  # Whatever has fired was touched by the test, and not by the program.
    return was_testing


def _fired(thread: LinuxThread) -> list[Trigger]:
    tracee = thread.tracee
    return _fired_by_perf(thread) if tracee.triggers.by_perf else tracee.fired_triggers()


def _fired_by_perf(thread: LinuxThread) -> list[Trigger]:
    """perf's signal may be queued behind the stop in hand. If so, take it out of the queue."""
    tracee, tracer = thread.tracee, thread.process.space.tracer

    def is_queued() -> bool:
        return any(map(siginfo.is_from_perf, ptrace.queued_signals(tracee.tid)))

    fired = tracee.fired_triggers() if tracee.triggers.by_perf else []
    if fired and is_queued():
        mask = ptrace.get_sigmask(tracee.tid)
        ptrace.set_sigmask(tracee.tid, siginfo.EVERY_SIGNAL)
        # A SIGCONT can flush the signal from the queue meanwhile.
        while tracer.run_to_stop(tracee, ptrace.CONT).event is Event.STOP and is_queued():
            pass
        ptrace.set_sigmask(tracee.tid, mask)
    return fired


def _repair(thread: LinuxThread, seen: Observation) -> None:
    """Undo what the kernel did to the program's signal handling when it forced ours."""
    if seen.info and siginfo.is_fault(seen.info):
        thread.process.signal_actions.repair(thread.tracee, seen.number)


def _rewind_to_trap(thread: LinuxThread, seen: Observation) -> None:
    code = siginfo.number_and_code(seen.info)[1]
    if seen.number == SIGTRAP and (address := thread.tracee.arch.trap_address(seen.pc, code)):
        thread.tracee.registers.set_pc(address)


def _on_trap(thread: LinuxThread, seen: Observation) -> list[Stop]:
    _rewind_to_trap(thread, seen)
    return _on_breakpoint(thread, seen)


def _on_branch_into_jump(thread: LinuxThread, seen: Observation) -> list[Stop]:
    """The byte that the branch has met is a trap or an illegal instruction."""
    stops = _on_trap(thread, seen)
    thread.points.note_landing()
    return stops


def _on_breakpoint(thread: LinuxThread, seen: Observation) -> list[Stop]:
    """The thread stands at the breakpoint, and the stub gives that its turn."""
    _repair(thread, seen)
    return on_breakpoint(thread)


def _caught(thread: LinuxThread, entering: bool) -> list[Stop]:
    wanted, number = thread.process.caught_syscalls, thread.tracee.syscall.current.number
    return [SyscallReached(thread.id, number, entering)] if wanted and number in wanted else []
