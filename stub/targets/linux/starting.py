"""Sets threads going: freely, to their next system call, or for one instruction."""

from collections.abc import Sequence
from signal import SIGTRAP

from stub.targets.arch.triggers import TriggerKind
from stub.targets.linux import ptrace, siginfo, stepping
from stub.targets.linux.points import forced, triggers
from stub.targets.linux.ptrace import PtraceFailed, ThreadGone
from stub.targets.linux.space import AddressSpace
from stub.targets.linux.status import Event, Status
from stub.targets.linux.thread import STOP_SIGNALS, LinuxThread, Place

_TRAP_BIT = siginfo.bit(SIGTRAP)


def start(space: AddressSpace, threads: Sequence[LinuxThread]) -> bool:
    """Start stopped threads of one space. False: others had to be paused, so try again after."""
    if not prepare(space, threads):
        return False
    if not space.traced:
        space.runs_unobserved()
    elif len(space.threads) > 1 and (user := next(filter(forced.uses_action, threads), None)):
        _start_alone(space, user)
        return False
    for thread in threads:
        _start_unless_gone(space, thread)
    return True


def _start_alone(space: AddressSpace, thread: LinuxThread) -> None:
    """Another thread's fault could reset the signal action that this one is about to use."""
    space.stop_user_code()
    if space.tracer.unhandled:
        return
    _start_unless_gone(space, thread)
    if thread.entering_handler or thread.place is Place.ENTRY:
        space.tracer.wait(thread)


def _start_unless_gone(space: AddressSpace, thread: LinuxThread) -> None:
    try:
        _start(space, thread)
    except ThreadGone:
        space.tracer.expect_status(thread)


def prepare(space: AddressSpace, threads: Sequence[LinuxThread]) -> bool:
    """Put the points in place for these threads to run. False, as for `start`."""
    if not space.tracer.running:
        space.traps.forget_lifted()
    if space.collector:
        for thread in threads:
            _pass_agents(space, thread)
    cover = space.cover
    one_step = len(threads) == 1 and not space.tracer.running and _makes_one_step(threads[0])
    while True:
        space.refresh(one_step)
        ready_to_step = _has_claims(space, threads) and space.supervisor.claim(threads)
        if not cover.settle():
            return False
        if space.collector and space.collector.unload():
            continue
        consistent = not space.layout_is_stale and (ready_to_step or not cover.exposed)
        armed = consistent and all(_arm(space, thread) for thread in threads)
        if armed and not (threads and _finds_sigtrap_action(space, threads[0])):
            break
    if not space.traced:
        space.unmap_scratch()
    return not space.tracer.unhandled


def _finds_sigtrap_action(space: AddressSpace, thread: LinuxThread) -> bool:
    """Each hit of a ptrace trigger can reset it, and only following calls makes that safe."""
    if space.traced or not forced.triggers_force_sigtrap(thread) or space.minds_sigtrap:
        return False
    space.minds_sigtrap = thread.process.signal_actions.has_sigtrap_action(thread)
    if space.minds_sigtrap:
        space.layout_is_stale = True
        space.stop_free_runners()
    return space.minds_sigtrap


def _makes_one_step(thread: LinuxThread) -> bool:
    has_flag = thread.process.arch.triggers.can_pass
    return has_flag and thread.is_to_step() and not thread.outbox


def _pass_agents(space: AddressSpace, thread: LinuxThread) -> None:
    """If the breakpoint that a thread was stopped at has gone, nothing there is due a turn."""
    if thread.acted_at is None:
        return
    address, sp = thread.acted_at
    if (thread.pc, thread.get(space.arch.sp)) != (address, sp):
        if thread.get(space.arch.sp) >= sp:  # or else it is in a call, and will be back
            thread.acted_at = None
    elif not any(r.inserted and not r.own for r in space.planner.breakpoints.get(address, ())):
        thread.passing, thread.acted_at = address, None


def _has_claims(space: AddressSpace, threads: Sequence[LinuxThread]) -> bool:
    if space.traced or space.cover.exposed or space.pads.arena.mapped:
        return True
    return any(t.passing is not None or t.vfork_child or t.careful_steps for t in threads)


def _arm(space: AddressSpace, thread: LinuxThread) -> bool:
    """If the triggers do not fit, plan for fewer and return False."""
    wanted = space.planner.triggers
    if thread.careful_steps:
        wanted = tuple(t for t in wanted if t.kind is TriggerKind.EXECUTE)
    if thread.passing is not None and not (thread.detour or space.arch.triggers.can_pass):
        wanted = tuple(t for t in wanted if t[:2] != (TriggerKind.EXECUTE, thread.passing))
    try:
        triggers.arm(thread, wanted, space.options.perf)
    except PtraceFailed as error:
        if not wanted:
            raise
        space.planner.share.shrink(f"the kernel refused a trigger: {error}")
        return False
    return True


def _start(space: AddressSpace, thread: LinuxThread) -> None:
    supervised = space.cover.exposed or thread.careful_steps > 0
    if supervised and (finding := _look_ahead(space, thread)):
        space.tracer.unhandled.append((thread, Status(finding)))
        return
    if space.cover.rseq.suspended:
        space.cover.rseq.restore(thread, space.cover.layout.guards)
    if space.traced:
        thread.process.signal_actions.learn(thread)
        if thread.place is Place.ENTRY:
            space.supervisor.calls.begin(thread)
    else:
        thread.process.signal_actions.glance(thread)
    if thread.detour:
        thread.set(space.arch.pc, thread.detour)
        thread.passing = thread.detour = None
        steps = False
    else:
        steps = supervised or thread.passing is not None or thread.is_to_step()
    thread.stepping = thread.entering_handler = thread.interrupted = thread.asleep = False
    thread.leashed, thread.known_mask, thread.retired_guards = True, 0, space.cover.retired
    _run(space, thread, steps)
    thread.siginfo = None


def _look_ahead(space: AddressSpace, thread: LinuxThread) -> Event | None:
    if _faces_breakpoint(space, thread):
        return Event.BREAKPOINT
    if space.supervisor.hits_ahead(thread) and not thread.enters_handler():
        return Event.WATCHPOINT
    return None


def _faces_breakpoint(space: AddressSpace, thread: LinuxThread) -> bool:
    """While a trap or guard may be open, it falls to us to notice the breakpoint."""
    records = space.planner.breakpoints.get(thread.pc)
    if not records or thread.passing == thread.pc or all(record.triggers for record in records):
        return False
    in_kernel = thread.place in (Place.ENTRY, Place.MIDWAY) or thread.will_restart_call()
    return not (in_kernel or thread.job_stopped or thread.enters_handler())


def _run(space: AddressSpace, thread: LinuxThread, steps: bool) -> None:
    run = space.tracer.run
    follows_calls = space.traced or thread.timed_call or thread.process.caught_syscalls is not None
    if thread.job_stopped and thread.place is Place.PAUSE:
        run(thread, ptrace.LISTEN)
    elif thread.must_reenter and _needs_reentry(thread):
        _set_mask_for_now(thread, ptrace.get_sigmask(thread.tid), siginfo.ASYNCHRONOUS)
        run(thread, ptrace.SYSCALL)
    elif not (steps or follows_calls):
        thread.leashed, thread.known_mask = False, None
        run(thread, ptrace.CONT, _take_signal(thread))
    elif thread.place in (Place.ENTRY, Place.MIDWAY):
        run(thread, ptrace.SYSCALL, _take_signal(thread))
    elif (steps or space.traced) and thread.enters_handler() and not _passes_first(thread):
        # This takes effect as soon as the frame is built, and we must see that and the new mask.
        ptrace.request(ptrace.INTERRUPT, thread.tid)
        thread.entering_handler = True
        run(thread, ptrace.SYSCALL, _take_signal(thread))
    elif steps:
        _step(space, thread)
    else:
        thread.leashed, thread.known_mask = False, ptrace.get_sigmask(thread.tid)
        run(thread, ptrace.SYSCALL, _take_signal(thread))


def _needs_reentry(thread: LinuxThread) -> bool:
    thread.must_reenter = False
    return thread.place is not Place.ENTRY and thread.goes_on_in_kernel()


def _passes_first(thread: LinuxThread) -> bool:
    """Signals wait while a breakpoint is passed, or it would get a second turn after them."""
    faulted = any(signal.number in siginfo.FAULTS for signal in thread.outbox)
    return thread.passing is not None and not faulted


def _step(space: AddressSpace, thread: LinuxThread) -> None:
    mask = thread.known_mask = ptrace.get_sigmask(thread.tid)
    code, passes = stepping.code_ahead(thread), _passes_first(thread)
    if thread.goes_on_in_kernel(code):
        space.tracer.run(thread, ptrace.SYSCALL, _take_signal(thread))
        return
    # A step with SIGTRAP blocked would reset the program's handler for it.
    _set_mask_for_now(thread, mask, mask & ~_TRAP_BIT | siginfo.ASYNCHRONOUS * passes)
    records = space.planner.breakpoints.get(thread.pc)
    if records and not any(record.inserted for record in records):
        thread.set_resume_flag(True)
    thread.stepping = True
    stepping.step(thread, code, 0 if passes else _take_signal(thread))


def _set_mask_for_now(thread: LinuxThread, mask: int, wanted: int) -> None:
    if wanted != mask:
        ptrace.set_sigmask(thread.tid, wanted)
        thread.mask_to_restore, thread.known_mask = mask, wanted


def _take_signal(thread: LinuxThread) -> int:
    if not thread.outbox:
        return 0
    number = thread.take_signal()
    if number in STOP_SIGNALS:
        thread.process.stop_signal_delivered = True
    if thread.entering_handler:
        thread.timed_call = None
    if number in forced.OURS:
        thread.process.signal_actions.stale = True  # the handler may be for one use only
    if number in siginfo.FAULTS:
        thread.face_breakpoint()  # the handler may return to the instruction
    return number
