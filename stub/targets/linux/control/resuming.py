"""Resumes stopped threads: puts the points in place, plans each resume, and carries that out."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from signal import SIGSEGV, SIGTRAP

from stub.targets import TargetError
from stub.targets.linux.control import hits
from stub.targets.linux.control.planner import Situation, Step, plan_resume
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.inject.signal_actions import ONLY_SIGTRAP
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.points.code.pads import Pads
from stub.targets.linux.tracee import AddressSpace, Mode, Plan, State, Tracee
from stub.targets.linux.tracee.signals import STOP_SIGNALS
from stub.targets.spans import span

_ENTER_HANDLER, _STEP_TO_TRAPS, _ENTRY = Mode.ENTER_HANDLER, Mode.STEP_TO_TRAPS, State.SYSCALL_ENTRY
# A signal for which the kernel's queue has no room is tried again after so long.
_SECONDS_FOR_ROOM = 0.01


def resume_threads(threads: Sequence[LinuxThread], defer: hits.Defer) -> bool:
    """Resume threads of one process. Return False if statuses must be handled before a retry."""
    process = threads[0].process
    points, actions = process.space_points, process.signal_actions
    _review_respites(threads)
    stepping = {thread.points: thread.is_to_step() for thread in threads}
    if not points.prepare(stepping):
        return False
    points.before_run()
    if not points.monitor.sees_calls:
        if actions.begin_unobserved_run():
            actions.look([thread.tracee for thread in threads])
        if actions.has_sigtrap_action and threads[0].tracee.triggers.force_sigtrap():
            points.protect_sigtrap_action()
            return False
    elif len(process.space.threads) > 1:
        for thread in threads:
            if actions.are_used_by(thread.tracee):
                _resume_alone(thread, stepping[thread.points], defer)
                return False
    for thread in threads:
        _resume(thread, stepping[thread.points], defer)
    return True


def _resume_alone(thread: LinuxThread, asked_to_step: bool, defer: hits.Defer) -> None:
    """Another thread's fault could reset the signal action that this one is about to use."""
    space, tracee = thread.process.space, thread.tracee
    space.stop_user_code()
    if not space.tracer.statuses:
        _resume(thread, asked_to_step, defer)
        if tracee.plan.mode is _ENTER_HANDLER or tracee.state.in_syscall:
            space.tracer.await_stop(tracee)


def _resume(thread: LinuxThread, asked_to_step: bool, defer: hits.Defer) -> None:
    tracee, points, process = thread.tracee, thread.points, thread.process
    monitor, supervised = process.space_points.monitor, points.is_supervised()
    sees_calls = monitor.sees_calls
    try:
        may_go_on = not (asked_to_step or process.caught_syscalls)
        if thread.restarts.unfinished and thread.restarts.enter_rest(may_go_on):
            defer(thread, hits.on_syscall_entry)
            return
        if supervised and _hits_ahead(thread, defer):
            return
        if (supervised or (sees_calls and tracee.state is _ENTRY)) and points.earlier_changes():
            defer(thread, partial(hits.on_earlier_changes, defer))
            return
        if sees_calls:
            has_needs = monitor.has_needs or monitor.frequent_call
            process.signal_actions.before_followed_run(
                tracee, siginfo.OUR_FAULTS if has_needs else ONLY_SIGTRAP
            )
            if tracee.state is _ENTRY:
                points.syscall.begin()
        steps = points.before_resume(asked_to_step or supervised)
        _carry_out(thread, plan_resume(_situation(thread, steps, sees_calls)), defer)
    except ptrace.ThreadGone:
        process.space.tracer.expect_death(tracee.tid)


def _hits_ahead(thread: LinuxThread, defer: hits.Defer) -> bool:
    """Return whether a thread that we are stepping would hit a point with its next instruction."""
    if thread.points.faces_breakpoint():
        defer(thread, hits.on_breakpoint)
    elif (ahead := thread.points.accesses.hits_ahead()) and not thread.tracee.enters_handler():
        defer(thread, lambda _: hits.on_hits(thread, ahead))
    else:
        return False
    return True


def _situation(thread: LinuxThread, steps: bool, sees_calls: bool) -> Situation:
    """Each fact that costs a system call is found out only where the planner can need it."""
    tracee, state = thread.tracee, thread.tracee.state
    if tracee.signals.in_group_stop and state is State.EVENT_STOP:
        return Situation(state, in_group_stop=True)
    if tracee.syscall.must_reenter:
        tracee.syscall.require_reentry(False)
        if state is not _ENTRY and tracee.goes_on_in_kernel():
            return Situation(state, reenters=True)
    if tracee.clock.respite_ends:
        return Situation(state, _next_step(thread) if steps else None, has_respite=True)
    restarts = thread.restarts
    follows = bool(restarts.is_timing or restarts.unfinished or thread.process.caught_syscalls)
    filtering = thread.process.space_points.installer.filtering
    if (
        filtering.is_on
        and not (steps or follows)
        and filtering.lets_run(tracee, thread.points.frame_is_clear)
    ):
        return Situation(state, is_filtered=True, allowed_calls=filtering.allowed_calls)
    follows = follows or sees_calls
    passes_first = thread.points.passing is not None and not tracee.signals.is_owed_fault()
    situation = Situation(state, _next_step(thread) if steps else None, follows, passes_first)
    if tracee.signals.owed and (steps or follows) and tracee.enters_handler():
        return situation._replace(enters_handler=True)
    return situation


def _review_respites(threads: Sequence[LinuxThread]) -> None:
    """Decide this first, because a thread that is to enter a handler needs other things opened."""
    for tracee in [thread.tracee for thread in threads if thread.tracee.clock.respite_ends]:
        is_over = time.monotonic() >= tracee.clock.respite_ends
        if is_over or tracee.signals.is_owed_fault() or tracee.goes_on_in_kernel():
            tracee.clock.end_respite()


def _next_step(thread: LinuxThread) -> Step:
    tracee = thread.tracee
    if tracee.state.in_syscall or tracee.goes_on_in_kernel(code := tracee.code_ahead()):
        return Step(enters_kernel=True)
    return Step(code, thread.points.accesses.section_exits or tracee.step_targets(code))


def _carry_out(thread: LinuxThread, plan: Plan, defer: hits.Defer) -> None:
    tracee, points = thread.tracee, thread.process.space_points
    thread.restarts.on_resume(plan.mode)
    tracee.signals.set_mask_for(plan, tracee.triggers)
    if charge := thread.points.charge:
        points.costs.add(charge, tracee.clock.stopped_for())
        thread.points.drop_charge()
    if tracee.clock.respite_ends and plan.mode.runs_freely:
        points.space.tracer.interrupt_at(tracee, tracee.clock.respite_ends)
    if plan.mode is _ENTER_HANDLER:  # This stops the thread as soon as its frame has been built.
        ptrace.request(ptrace.INTERRUPT, tracee.tid)
    elif plan.mode.steps:
        thread.points.pass_removed_trigger()
    number = _take_signal(thread) if tracee.signals.owed and plan.delivers else 0
    if plan.mode is not _STEP_TO_TRAPS:
        points.space.tracer.resume(tracee, plan, number)
    elif _step_to_traps(points.installer.pads, tracee, plan, number):
        tracee.signals.restore_mask()
        defer(thread, lambda _: hits.on_step(thread, thread.points.accesses.step_ended()))
    if tracee.signals.received:
        tracee.signals.replace_received(None)


def _take_signal(thread: LinuxThread) -> int:
    number = thread.tracee.take_signal()
    if thread.tracee.signals.owed:
        thread.process.space.tracer.interrupt_at(
            thread.tracee, time.monotonic() + _SECONDS_FOR_ROOM
        )
    thread.process.signal_actions.note_delivery(number)
    thread.points.note_delivery(number)
    if number in STOP_SIGNALS:
        thread.process.expect_group_stop(True)
    return number


def _step_to_traps(pads: Pads, tracee: Tracee, plan: Plan, number: int) -> bool:
    """Step without the kernel's help. Return False if another stop came first, and is queued."""
    space = pads.space
    if not any(map(space.is_shared_code, plan.targets)):
        return _run_to_targets(space, tracee, plan, number)
    # No trap may go into a shared mapping, so step through a detour, as far as its last jump.
    copy = pads.detour(tracee.registers.pc)
    if copy is None:
        raise TargetError(f"cannot step in the shared mapping at {tracee.registers.pc:#x}")
    tracee.registers.set_pc(copy)
    while True:
        targets = tracee.step_targets(tracee.code_ahead())
        assert targets
        if not pads.arena.overlaps(span(targets[0], 1)):
            tracee.registers.set_pc(targets[0])
            return True
        if not _run_to_targets(space, tracee, plan._replace(targets=tuple(targets)), number):
            return False
        number = 0


def _run_to_targets(space: AddressSpace, tracee: Tracee, plan: Plan, number: int) -> bool:
    """This waits for the stop, because the traps would be in the way of other threads' steps."""
    extra = [address for address in set(plan.targets) if not space.traps.within(address, 1)]
    jumps = [address for address in set(plan.targets) if address in space.traps.planted]
    try:
        for address in jumps:
            space.traps.cover(address, space.arch.trap)
        for address in extra:
            if space.memory.read(address, 1):  # If not, the thread will fault there.
                space.traps.plant(address, space.arch.trap)
        space.tracer.resume(tracee, plan, number)
        return space.tracer.take_stop_if(tracee, lambda s: _has_arrived(tracee, s, plan.targets))
    finally:
        for address in jumps:
            space.traps.uncover(address)
        for address in filter(space.traps.planted.__contains__, extra):
            space.traps.lift(address)


def _has_arrived(tracee: Tracee, status: ptrace.Status, targets: Collection[int]) -> bool:
    """It arrives by our trap, or by failing to fetch it. The program's own fault comes again."""
    if status.event is not ptrace.Event.SIGNAL:
        return False
    info, pc = ptrace.get_siginfo(tracee.tid), tracee.registers.pc
    number, code = siginfo.number_and_code(info)
    if number == SIGTRAP and (address := tracee.arch.trap_address(pc, code)) in targets:
        tracee.registers.set_pc(address or pc)
        return True
    unfetched = number == SIGSEGV and siginfo.is_fault(info) and siginfo.fault_address(info) == pc
    return unfetched and pc in targets
