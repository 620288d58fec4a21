"""Acts on a thread's stop: observes it, has it classified, and runs the handler for its reason.

A handler returns the stops to report. If there are none, the thread goes on.
"""

from collections.abc import Callable
from functools import partial
from signal import SIGSEGV, SIGTRAP

from stub.targets.api.requests import PointKind, Policy
from stub.targets.api.stops import BreakpointHit, Signalled, Stop, ThreadCreated
from stub.targets.arch.triggers import Trigger
from stub.targets.linux.control.classifier import Observation, Reason, classify
from stub.targets.linux.control.hits import (
    Defer,
    after_others_changes,
    caught_call,
    on_breakpoint,
    on_hits,
    on_step,
    on_syscall_entry,
)
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.points.costs import Cause

_STOP, _SIGNAL = ptrace.Event.STOP, ptrace.Event.SIGNAL


class Events:
    def __init__(self, policy: Policy, defer: Defer) -> None:
        self._policy = policy
        self._defer = defer
        self._handlers: dict[Reason, Callable[[LinuxThread, Observation], list[Stop]]] = {
            Reason.BIRTH: self._on_birth,
            Reason.INTERRUPT: self._on_interrupt,
            Reason.HANDLER_ENTRY: _on_handler_entry,
            Reason.SYSCALL_ENTRY: _on_syscall_entry,
            Reason.SYSCALL_EXIT: self._on_syscall_exit,
            Reason.TRIGGER: _on_trigger,
            Reason.STEP: _on_step,
            Reason.TRAP: _on_trap,
            Reason.BRANCH_INTO_JUMP: _on_branch_into_jump,
            Reason.PROGRAMS_TRAP: self._on_programs_trap,
            Reason.COPIED_TRAP: _on_copied_trap,
            Reason.COPIED_JUMP: _on_copied_jump,
            Reason.PAD_CONDITION: _on_pad_condition,
            Reason.DISPATCHED_CALL: _on_dispatched_call,
            Reason.GUARD_FAULT: _on_guard_fault,
            Reason.UNEXECUTABLE_BREAKPOINT: self._on_unexecutable_breakpoint,
            Reason.SIGNAL: self._on_signal,
        }

    def on_status(self, thread: LinuxThread, status: ptrace.Status) -> list[Stop]:
        tracee = thread.tracee
        if status.event is _STOP:
            status = thread.process.space.tracer.past_overtaken_fault(tracee, status)
        tracee.signals.restore_mask()
        if status.event is _SIGNAL:
            seen = _observe_signal(thread, status.value)
        else:
            seen = Observation(tracee.state, status.value)
        reason = classify(seen, tracee.plan, tracee.arch, thread.points)
        stops = self._handlers[reason](thread, seen)
        if stops and isinstance(stops[0], BreakpointHit):
            return after_others_changes(self._defer, thread, stops)
        return stops

    def _on_birth(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        thread.tracee.set_options()
        wanted = self._policy.thread_events and not thread.hidden
        return [ThreadCreated(thread.id)] if wanted else []

    def _on_interrupt(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        process, signals = thread.process, thread.tracee.signals
        _leave_pad(thread)
        thread.restarts.on_interrupt()
        stops = _overtaken_hits(thread)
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
        tracee, signals = thread.tracee, thread.tracee.signals
        if seen.number == SIGSEGV:
            thread.points.accesses.note_programs_fault(siginfo.fault_address(seen.info))
        if thread.errands.unwind_if_crashed(seen.number):
            return []
        thread.restarts.restart_if_failed()
        stops = _overtaken_hits(thread)
        if signals.reclaim(seen.info):
            return stops
        if seen.number in self._policy.passed_signals and not thread.has_step_request():
            if siginfo.is_from_timer(seen.info) and not tracee.may_be_leaving_call():
                tracee.clock.note_tick(seen.pc, tracee.registers.sp)
            signals.deliver(seen.number)
            return stops
        return [*stops, Signalled(thread.id, seen.number)]

    def _on_programs_trap(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        if not self._policy.foreign_traps:
            return self._on_signal(thread, seen)
        _rewind_to_trap(thread, seen)
        return [BreakpointHit(thread.id, PointKind.BREAK, thread.tracee.registers.pc)]

    def _on_unexecutable_breakpoint(self, thread: LinuxThread, seen: Observation) -> list[Stop]:
        thread.points.accesses.note_programs_fault(seen.pc)
        is_return = thread.errands.is_at_return()
        if not ((stops := on_breakpoint(thread)) or is_return):
            return self._on_signal(thread, seen)
        _repair(thread, seen)
        return stops

    def _on_syscall_exit(self, thread: LinuxThread, _: Observation) -> list[Stop]:
        process, call = thread.process, thread.tracee.syscall.current
        thread.points.charge_to(process.space_points.neediest, Cause.CALL)
        has_changed_watch = thread.points.syscall.end()
        process.signal_actions.note_syscall(call)
        process.space_points.after_syscall(thread.tracee, call)
        will_restart = thread.restarts.on_exit()
        if has_changed_watch and len(process.space.threads) > 1:
            # Another thread may have made the change. Hear from them all, and then look again.
            process.space.stop_user_code()
            self._defer(thread, partial(_on_syscall_return, will_restart=will_restart))
            return []
        return _on_syscall_return(thread, will_restart)


def _on_syscall_entry(thread: LinuxThread, _: Observation) -> list[Stop]:
    return on_syscall_entry(thread)


def _on_syscall_return(thread: LinuxThread, will_restart: bool) -> list[Stop]:
    hits, caught = thread.points.syscall.hits(), caught_call(thread, entering=False)
    if will_restart:
        return on_hits(thread, hits) + ([] if thread.restarts.on_restart() else caught)
    return on_hits(thread, hits) + caught if caught else on_step(thread, hits)


def _on_handler_entry(thread: LinuxThread, _: Observation) -> list[Stop]:
    thread.tracee.note_handler_entry()
    thread.process.space_points.installer.filtering.note_handler_entry(thread.tracee)
    return on_step(thread, thread.points.accesses.handler_entered())


def _on_trigger(thread: LinuxThread, seen: Observation) -> list[Stop]:
    _repair(thread, seen)
    return on_hits(thread, [], thread.tracee.fired_triggers())


def _on_step(thread: LinuxThread, seen: Observation) -> list[Stop]:
    tracee = thread.tracee
    _repair(thread, seen)
    if thread.points.is_supervised():
        thread.points.charge_to(thread.process.space_points.neediest, Cause.STEP)
    fired = _take_fired(thread)
    tracee.arch.hide_step(tracee.plan.instruction, tracee.registers, thread.process.space.memory)
    hits = thread.points.accesses.step_ended()
    may_hurry = not (hits or fired or thread.is_to_step())
    if may_hurry and (later := thread.points.accesses.hurry_repeat()) is not None:
        thread.points.face_breakpoint()
        hits = later
    return on_step(thread, hits, fired)


def _on_guard_fault(thread: LinuxThread, seen: Observation) -> list[Stop]:
    thread.points.accesses.note_fault(address := siginfo.fault_address(seen.info))
    thread.points.charge_fault(address, thread.process.space_points.neediest)
    _repair(thread, seen)
    hits = thread.points.accesses.emulate(address)
    if hits is None:
        return []  # The thread will claim the address, and be stepped with the guard open.
    thread.points.face_breakpoint()
    return on_step(thread, hits)


def _on_pad_condition(thread: LinuxThread, seen: Observation) -> list[Stop]:
    """The thread has been put back at the breakpoint, and the stub tests the condition itself."""
    _repair(thread, seen)
    return on_breakpoint(thread)


def _on_trap(thread: LinuxThread, seen: Observation) -> list[Stop]:
    _rewind_to_trap(thread, seen)
    _repair(thread, seen)
    if thread.points.is_at_covered_call():
        return _enter_covered_call(thread)
    return on_breakpoint(thread)


def _enter_covered_call(thread: LinuxThread) -> list[Stop]:
    points = thread.process.space_points
    try:
        points.injector.enter_covered_call(thread.tracee)
    except CallFailed as error:
        points.installer.filtering.drop(str(error))
        return []
    return on_syscall_entry(thread)


def _on_dispatched_call(thread: LinuxThread, seen: Observation) -> list[Stop]:
    """The call has not been made. Back on its instruction, the thread will be followed into it."""
    tracee = thread.tracee
    tracee.registers.set_pc(seen.pc - len(tracee.arch.syscalls.instructions[0]))
    _repair(thread, seen)
    thread.points.pass_breakpoint_again()
    thread.process.space_points.installer.filtering.note_dispatched()
    return []


def _on_copied_trap(thread: LinuxThread, seen: Observation) -> list[Stop]:
    stops = _on_trap(thread, seen)
    thread.process.space_points.installer.copied.repair_at(thread.tracee.registers.pc)
    return stops


def _on_copied_jump(thread: LinuxThread, seen: Observation) -> list[Stop]:
    origin = thread.process.space_points.installer.copied.origin_of_wild_jump(seen.pc)
    thread.tracee.registers.set_pc(origin or seen.pc)
    return _on_copied_trap(thread, seen)


def _on_branch_into_jump(thread: LinuxThread, seen: Observation) -> list[Stop]:
    """The byte that the branch has met is a trap or an illegal instruction."""
    stops = _on_trap(thread, seen)
    thread.points.note_landing()
    return stops


def _rewind_to_trap(thread: LinuxThread, seen: Observation) -> None:
    if seen.number == SIGTRAP and (address := thread.tracee.arch.trap_address(seen.pc, seen.code)):
        thread.tracee.registers.set_pc(address)


def _repair(thread: LinuxThread, seen: Observation) -> None:
    """Undo what the kernel did to the program's signal handling when it forced our signal."""
    if seen.number in siginfo.FAULTS:
        thread.process.signal_actions.repair(thread.tracee, seen.number)


def _observe_signal(thread: LinuxThread, number: int) -> Observation:
    tracee = thread.tracee
    info, was_testing = tracee.signals.receive(), _leave_pad(thread)
    if number == SIGSEGV and not siginfo.is_fault(info) and tracee.has_blocked(number):
        # A blocked signal arrives only when a fault forces it. The kernel has merged the fault with
        # a SIGSEGV that was pending, so keep that one for the program and make up the fault.
        tracee.signals.deliver(SIGSEGV)
        address = thread.points.accesses.guess_fault_address()
        info = siginfo.make(SIGSEGV, siginfo.SEGV_ACCERR, address)
    elif number == SIGSEGV and (address := thread.points.accesses.guarded_argument()):
        info = siginfo.make(SIGSEGV, siginfo.SEGV_ACCERR, address)
    code, pc = siginfo.number_and_code(info)[1], tracee.registers.pc
    return Observation(tracee.state, number, code, info, pc, was_testing, tracee.triggers.by_ptrace)


def _leave_pad(thread: LinuxThread) -> bool:
    was_testing = thread.points.leave_pad()
    if was_testing:
        _take_fired(thread)  # Whatever has fired was touched by the test, and not by the program.
    return was_testing


def _overtaken_hits(thread: LinuxThread) -> list[Stop]:
    """A ptrace trigger's SIGTRAP always comes first, but perf's signal need not."""
    return on_hits(thread, [], _take_fired(thread)) if thread.tracee.triggers.by_perf else []


def _take_fired(thread: LinuxThread) -> list[Trigger]:
    """perf's signal may be queued behind the stop in hand. If so, take it out of the queue."""
    tracee, tracer = thread.tracee, thread.process.space.tracer

    def is_queued() -> bool:
        return any(map(siginfo.is_from_perf, ptrace.queued_signals(tracee.tid)))

    fired = tracee.fired_triggers()
    if fired and tracee.triggers.by_perf and is_queued():
        mask = ptrace.get_sigmask(tracee.tid)
        ptrace.set_sigmask(tracee.tid, siginfo.EVERY_SIGNAL)
        # A SIGCONT can flush the signal from the queue meanwhile.
        while tracer.run_to_stop(tracee, ptrace.CONT).event is _STOP and is_queued():
            pass
        ptrace.set_sigmask(tracee.tid, mask)
    return fired
