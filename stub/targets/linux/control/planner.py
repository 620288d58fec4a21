"""Decides how a thread is resumed. This is a pure function of the thread's situation."""

from signal import SIGTRAP
from typing import NamedTuple

from stub.targets.linux.kernel.siginfo import ASYNCHRONOUS, EVERY_SIGNAL, bit
from stub.targets.linux.tracee import Mode, Plan, State

_SIGTRAP = bit(SIGTRAP)
_CONTINUE, _TO_SYSCALL, _FINISH = map(Plan, (Mode.CONTINUE, Mode.TO_SYSCALL, Mode.FINISH_SYSCALL))
# The call was cut short for our sake, so no signal may come between the thread and its new entry.
_REENTER = Plan(Mode.ENTER_SYSCALL, blocks=ASYNCHRONOUS, unblocks=EVERY_SIGNAL, delivers=False)
# The kernel queues again a signal that we hand to a thread which blocks it. A system call ends
# the respite, so the program never sees the mask.
_RESPITE = Plan(Mode.TO_SYSCALL, blocks=ASYNCHRONOUS)


class Step(NamedTuple):
    """What a thread that is to be stepped would do next."""

    instruction: bytes = b""
    # These are the places where traps must end the step. It is None if the kernel can step.
    targets: list[int] | None = None
    # It makes a system call, or restarts one.
    enters_kernel: bool = False


class Situation(NamedTuple):
    state: State
    # It is None unless the client, or the points, need the thread to be stepped.
    step: Step | None = None
    follows_syscalls: bool = False
    # It is passing a breakpoint, which would get a second turn if a handler ran first.
    passes_first: bool = False
    in_group_stop: bool = False
    # The thread must make again a call that was cut short when we borrowed it.
    reenters: bool = False
    # A signal that it is owed would start a handler, whose frame and mask we need to see.
    enters_handler: bool = False
    # Filters will stop the calls that matter, and dispatch those from outside the range, if any.
    is_filtered: bool = False
    allowed_calls: range | None = None
    # Signals have come too fast for it to get on, so it is to run for a while without them.
    has_respite: bool = False


def plan_resume(situation: Situation) -> Plan:
    state, step, passes_first = situation.state, situation.step, situation.passes_first
    if situation.in_group_stop:
        return Plan(Mode.LISTEN, delivers=False)
    if situation.reenters:
        return _REENTER
    if situation.has_respite and not (step and step.enters_kernel):
        return _RESPITE if step is None else _plan_step(step, True)._replace(delivers=True)
    if step is None and not situation.follows_syscalls:
        if situation.is_filtered:
            return Plan(Mode.FILTERED, allowed_calls=situation.allowed_calls)
        return _CONTINUE
    if state.in_syscall:
        return _FINISH
    if situation.enters_handler and not passes_first:
        return Plan(Mode.ENTER_HANDLER)
    if step is None:
        return _TO_SYSCALL
    # A step into the kernel ends at the call's entry, so that we see what the call will touch.
    return Plan(Mode.ENTER_SYSCALL) if step.enters_kernel else _plan_step(step, passes_first)


def _plan_step(step: Step, holds_signals: bool) -> Plan:
    """SIGTRAP is unblocked, because the kernel would otherwise reset the program's handler."""
    mode = Mode.STEP if step.targets is None else Mode.STEP_TO_TRAPS
    blocks, delivers = (ASYNCHRONOUS, False) if holds_signals else (0, True)
    return Plan(mode, blocks, _SIGTRAP, delivers, step.instruction, tuple(step.targets or ()))
