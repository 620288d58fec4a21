"""Why a thread has stopped, from made-up observations. No process is needed."""

from signal import SIGALRM, SIGILL, SIGSEGV, SIGSTOP, SIGTRAP

import pytest

from stub.targets.arch import SI_KERNEL, SI_USER, TRAP_BRKPT, TRAP_HWBKPT, TRAP_TRACE, riscv64, x86
from stub.targets.linux.control.classifier import Observation, Reason, classify
from stub.targets.linux.kernel import siginfo
from stub.targets.linux.kernel.siginfo import POLL_IN, SEGV_ACCERR
from stub.targets.linux.tracee.state import Mode, Plan, State

X86, RISCV = x86.architecture(8, None), riscv64.architecture(True, 0)
PC, DATA = 0x1001, 0x8000
SEGV_MAPERR = 1


class Sites:
    """`Sites(is_our_trap=4096)` answers yes to that question about that address, and else no."""

    def __init__(self, **addresses):
        self._addresses = addresses

    def __getattr__(self, question):
        return lambda address: self._addresses.get(question) == address


def signal(number, code, address=0, **facts):
    return Observation(
        State.SIGNAL_STOP, number, code, siginfo.make(number, code, address), PC, **facts
    )


def reason(seen, mode=Mode.CONTINUE, arch=X86, **sites):
    return classify(seen, Plan(mode), arch, Sites(**sites))


@pytest.mark.parametrize(
    ("state", "mode", "expected"),
    [
        (State.SYSCALL_ENTRY, Mode.TO_SYSCALL, Reason.SYSCALL_ENTRY),
        (State.SYSCALL_EXIT, Mode.FINISH_SYSCALL, Reason.SYSCALL_EXIT),
        (State.EVENT_STOP, Mode.BORN, Reason.BIRTH),
        (State.EVENT_STOP, Mode.ENTER_HANDLER, Reason.HANDLER_ENTRY),
        (State.EVENT_STOP, Mode.STEP, Reason.INTERRUPT),
        (State.EVENT_STOP, Mode.SEIZED, Reason.INTERRUPT),
    ],
)
def test_stops_without_a_signal(state, mode, expected):
    assert reason(Observation(state, SIGTRAP), mode) is expected


@pytest.mark.parametrize(
    ("arch", "code", "address"), [(X86, SI_KERNEL, PC - 1), (RISCV, TRAP_BRKPT, PC)]
)
def test_whose_trap_it_is(arch, code, address):
    seen = signal(SIGTRAP, code)
    assert reason(seen, arch=arch, is_our_trap=address, is_programs_trap=address) is Reason.TRAP
    assert reason(seen, arch=arch, is_inside_jump=address) is Reason.BRANCH_INTO_JUMP
    assert reason(seen, arch=arch, is_programs_trap=address) is Reason.PROGRAMS_TRAP
    assert reason(seen, arch=arch, is_our_trap=address + 1) is Reason.SIGNAL


def test_a_step_is_ours_only_if_we_asked_for_one():
    assert reason(signal(SIGTRAP, TRAP_TRACE), Mode.STEP) is Reason.STEP
    assert reason(signal(SIGTRAP, TRAP_TRACE), Mode.CONTINUE) is Reason.SIGNAL


def test_a_step_onto_a_trap_is_that_trap():
    assert reason(signal(SIGTRAP, SI_KERNEL), Mode.STEP, is_our_trap=PC - 1) is Reason.TRAP


def test_triggers():
    assert reason(signal(SIGSTOP, POLL_IN)) is Reason.TRIGGER
    assert reason(signal(SIGTRAP, TRAP_HWBKPT, has_ptrace_triggers=True)) is Reason.TRIGGER
    assert reason(signal(SIGTRAP, TRAP_HWBKPT)) is Reason.SIGNAL


@pytest.mark.parametrize("number", [SIGTRAP, SIGSEGV, SIGILL, SIGSTOP, SIGALRM])
def test_a_signal_that_was_sent_is_the_programs_wherever_it_arrives(number):
    seen = signal(number, SI_USER, PC, was_testing=True, has_ptrace_triggers=True)
    sites = {"is_our_trap": PC - 1, "is_inside_jump": PC, "is_guard_fault": PC}
    assert reason(seen, Mode.STEP, **sites) is Reason.SIGNAL


def test_faults():
    denied = signal(SIGSEGV, SEGV_ACCERR, DATA)
    assert reason(denied, is_guard_fault=DATA) is Reason.GUARD_FAULT
    assert reason(denied, has_breakpoint=DATA) is Reason.SIGNAL
    assert reason(signal(SIGSEGV, SEGV_MAPERR, DATA), is_guard_fault=DATA) is Reason.SIGNAL
    unexecutable = signal(SIGSEGV, SEGV_ACCERR, PC)
    assert reason(unexecutable, has_breakpoint=PC) is Reason.UNEXECUTABLE_BREAKPOINT
    assert reason(signal(SIGILL, 1), is_inside_jump=PC) is Reason.BRANCH_INTO_JUMP
    assert reason(signal(SIGILL, 1)) is Reason.SIGNAL


@pytest.mark.parametrize(
    "raised",
    [(SIGTRAP, SI_KERNEL), (SIGSEGV, SEGV_MAPERR), (SIGSEGV, SEGV_ACCERR), (SIGSTOP, POLL_IN)],
)
def test_whatever_a_pads_test_raises_is_left_to_the_stub(raised):
    assert (
        reason(signal(*raised, DATA, was_testing=True), is_guard_fault=DATA) is Reason.PAD_CONDITION
    )


def test_copies_that_the_program_has_made_of_our_code():
    trap, wild = signal(SIGTRAP, SI_KERNEL), signal(SIGSEGV, SEGV_MAPERR, PC)
    assert reason(trap, is_programs_trap=PC - 1, is_copied_trap=PC - 1) is Reason.COPIED_TRAP
    assert reason(wild, is_wild_jump=PC) is Reason.COPIED_JUMP
    assert reason(wild) is Reason.SIGNAL
