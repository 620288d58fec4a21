"""Resumes stopped threads: puts the points in place, plans each resume, and carries that out."""

from collections.abc import Sequence

from stub.targets.linux.control.classifier import Cause
from stub.targets.linux.control.events import Defer
from stub.targets.linux.control.planner import Situation, Step, plan_resume
from stub.targets.linux.control.stepping import step_to_traps
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.tracee.signals import STOP_SIGNALS
from stub.targets.linux.tracee.state import Mode, Plan, State
from stub.targets.linux.tracee.thread import Tracee


def resume_threads(points: SpacePoints, threads: Sequence[LinuxThread], defer: Defer) -> bool:
    """Resume threads of one space. Return False if statuses must be handled before another try."""
    stepping = {thread.points for thread in threads if thread.is_to_step()}
    if not points.prepare([thread.points for thread in threads], stepping):
        return False
    points.monitor.before_run()
    if not points.monitor.follows_all:
        if _risks_sigtrap_action(threads):
            points.protect_sigtrap_action()
            return False
    elif len(points.space.threads) > 1 and (user := next(filter(_uses_action, threads), None)):
        _resume_alone(user, user.points in stepping, defer)
        return False
    for thread in threads:
        _resume(thread, thread.points in stepping, defer)
    return True


def _risks_sigtrap_action(threads: Sequence[LinuxThread]) -> bool:
    actions = threads[0].process.signal_actions
    actions.before_unobserved_run(thread.tracee for thread in threads)
    return actions.has_sigtrap_action and threads[0].tracee.triggers.force_sigtrap


def _uses_action(thread: LinuxThread) -> bool:
    return thread.process.signal_actions.are_used_by(thread.tracee)


def _resume_alone(thread: LinuxThread, asked_to_step: bool, defer: Defer) -> None:
    """Another thread's fault could reset the signal action that this one is about to use."""
    space, tracee = thread.process.space, thread.tracee
    space.stop_user_code()
    if not space.tracer.has_statuses:
        _resume(thread, asked_to_step, defer)
        if tracee.plan.mode is Mode.ENTER_HANDLER or tracee.state.in_syscall:
            space.tracer.await_stop(tracee)


def _resume(thread: LinuxThread, asked_to_step: bool, defer: Defer) -> None:
    tracee, process = thread.tracee, thread.process
    try:
        if thread.points.is_supervised and (cause := _look_ahead(thread)):
            defer(thread, cause)
            return
        if process.space_points.monitor.follows_all:
            process.signal_actions.before_followed_run(tracee)
        steps = thread.points.depart(asked_to_step)
        _carry_out(thread, plan_resume(_situation(thread, steps)), defer)
    except ptrace.ThreadGone:
        process.space.tracer.expect_death(tracee.tid)


def _look_ahead(thread: LinuxThread) -> Cause | None:
    if thread.points.faces_breakpoint():
        return Cause.BREAKPOINT_AHEAD
    if thread.points.accesses.hits_ahead() and not thread.tracee.enters_handler():
        return Cause.WATCHPOINT_AHEAD
    return None


def _situation(thread: LinuxThread, steps: bool) -> Situation:
    """Each fact that costs a system call is found out only where the planner can need it."""
    tracee, process = thread.tracee, thread.process
    state, signals = tracee.state, tracee.signals
    for_points = process.space_points.monitor.follows_all
    if signals.in_group_stop and state is State.EVENT_STOP:
        return Situation(state, in_group_stop=True)
    if tracee.syscall.must_reenter:
        tracee.syscall.require_reentry(False)
        if state is not State.SYSCALL_ENTRY and tracee.goes_on_in_kernel():
            return Situation(state, reenters=True)
    follows = for_points or bool(thread.restarts.timeout) or process.caught_syscalls is not None
    step = _next_step(tracee) if steps else None
    enters_handler = (steps or for_points) and tracee.enters_handler()
    passes_first = thread.points.passing is not None and not signals.is_owed_fault()
    return Situation(state, step, follows, False, False, enters_handler, passes_first)


def _next_step(tracee: Tracee) -> Step:
    if tracee.state.in_syscall or tracee.goes_on_in_kernel(code := tracee.code_ahead()):
        return Step(enters_kernel=True)
    return Step(code, False, tracee.step_targets(code))


def _carry_out(thread: LinuxThread, plan: Plan, defer: Defer) -> None:
    tracee, points = thread.tracee, thread.process.space_points
    enters_handler = plan.mode is Mode.ENTER_HANDLER
    thread.restarts.on_resume(enters_handler)
    tracee.signals.set_mask_for(plan, tracee.triggers.force_sigtrap)
    if enters_handler:  # This stops the thread as soon as the kernel has built the frame.
        ptrace.request(ptrace.INTERRUPT, tracee.tid)
    elif plan.mode.steps:
        thread.points.pass_removed_trigger()
    number = _take_signal(thread) if plan.delivers and tracee.signals.owed else 0
    if plan.mode is not Mode.STEP_TO_TRAPS:
        points.space.tracer.resume(tracee, plan, number)
    elif step_to_traps(points.space, points.installer.pads, tracee, plan, number):
        defer(thread, Cause.STEP_TRAP)
    tracee.signals.replace_received(None)


def _take_signal(thread: LinuxThread) -> int:
    number = thread.tracee.take_signal()
    thread.process.signal_actions.note_delivery(number)
    thread.points.note_delivery(number)
    if number in STOP_SIGNALS:
        thread.process.expect_group_stop(True)
    return number
