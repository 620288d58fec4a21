"""How a thread is resumed, for every situation. No process is needed."""

from itertools import product
from signal import SIGALRM, SIGSEGV, SIGTRAP

import pytest

from stub.targets.linux.control.planner import Situation, Step, plan_resume
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.ptrace import Event
from stub.targets.linux.kernel.siginfo import bit
from stub.targets.linux.tracee.state import AFTER_EVENT, AFTER_SYSCALL, Mode, State

NOP, SYSCALL, BRANCH = Step(b"\x90"), Step(enters_kernel=True), Step(b"\x01\xa0", targets=[8, 64])
STOPS = [state for state in State if state.is_stopped]
SITUATIONS = [
    Situation(state, step, *flags)
    for state, step in product(STOPS, [None, NOP, SYSCALL, BRANCH])
    for flags in product([False, True], repeat=len(Situation._fields) - 2)
]


@pytest.mark.parametrize(
    ("situation", "mode"),
    [
        (Situation(State.SIGNAL_STOP), Mode.CONTINUE),
        (Situation(State.SYSCALL_ENTRY), Mode.CONTINUE),
        (Situation(State.SYSCALL_EXIT, follows_syscalls=True), Mode.TO_SYSCALL),
        (Situation(State.SYSCALL_ENTRY, follows_syscalls=True), Mode.FINISH_SYSCALL),
        (Situation(State.SYSCALL_EVENT, SYSCALL), Mode.FINISH_SYSCALL),
        (Situation(State.SIGNAL_STOP, NOP), Mode.STEP),
        (Situation(State.SIGNAL_STOP, BRANCH), Mode.STEP_TO_TRAPS),
        (Situation(State.EVENT_STOP, SYSCALL), Mode.ENTER_SYSCALL),
        (Situation(State.SIGNAL_STOP, NOP, enters_handler=True), Mode.ENTER_HANDLER),
        (Situation(State.SIGNAL_STOP, None, True, enters_handler=True), Mode.ENTER_HANDLER),
        (Situation(State.SIGNAL_STOP, NOP, enters_handler=True, passes_first=True), Mode.STEP),
        (Situation(State.EVENT_STOP, NOP, in_group_stop=True), Mode.LISTEN),
        (Situation(State.EVENT_STOP, reenters=True), Mode.ENTER_SYSCALL),
        (Situation(State.SYSCALL_EXIT, is_filtered=True), Mode.FILTERED),
        (Situation(State.SIGNAL_STOP, has_respite=True), Mode.TO_SYSCALL),
        (Situation(State.SIGNAL_STOP, NOP, has_respite=True), Mode.STEP),
    ],
)
def test_the_mode(situation, mode):
    assert plan_resume(situation).mode is mode


def test_a_thread_that_must_step_never_runs_freely():
    assert not any(plan_resume(each).mode.runs_freely for each in SITUATIONS if each.step)


def test_no_system_call_goes_unseen_while_they_are_followed():
    for situation in SITUATIONS:
        mode = plan_resume(situation).mode
        if situation.follows_syscalls and mode is not Mode.LISTEN:
            makes_no_call = mode.steps and not situation.step.enters_kernel
            assert mode.request == ptrace.SYSCALL or makes_no_call


def test_a_step_unblocks_sigtrap_and_carries_what_the_classifier_needs():
    plan = plan_resume(Situation(State.SIGNAL_STOP, BRANCH))
    assert (plan.blocks, plan.unblocks, plan.delivers) == (0, bit(SIGTRAP), True)
    assert (plan.instruction, plan.targets) == (BRANCH.instruction, (8, 64))


@pytest.mark.parametrize(
    "situation",
    [
        Situation(State.SIGNAL_STOP, NOP, passes_first=True),
        Situation(State.EVENT_STOP, reenters=True),
    ],
)
def test_signals_wait_but_faults_do_not(situation):
    plan = plan_resume(situation)
    assert not plan.delivers
    assert plan.blocks & bit(SIGALRM) and not plan.blocks & (bit(SIGSEGV) | bit(SIGTRAP))


def test_system_call_stops_alternate_under_ptrace_syscall():
    def after(state, event=Event.SYSCALL):
        return AFTER_EVENT[AFTER_SYSCALL[state]][event]

    assert after(State.SIGNAL_STOP) is State.SYSCALL_ENTRY
    assert after(State.SYSCALL_ENTRY) is State.SYSCALL_EXIT
    assert after(State.SYSCALL_ENTRY, Event.FORK) is State.SYSCALL_EVENT
    assert after(State.SYSCALL_EVENT) is State.SYSCALL_EXIT
    assert after(State.SYSCALL_EXIT) is State.SYSCALL_ENTRY


@pytest.mark.parametrize("event", Event)
def test_every_event_ends_a_run_and_none_revives_a_thread(event):
    assert not any(AFTER_EVENT[state][event].is_running for state in State)
    assert AFTER_EVENT[State.GONE][event] is State.GONE
