"""Why a thread has stopped, from made-up observations. No process is needed."""

from signal import SIGALRM, SIGILL, SIGSEGV, SIGSTOP, SIGTRAP

import pytest

from stub.targets.arch import SI_KERNEL, SI_USER, TRAP_BRKPT, TRAP_HWBKPT, TRAP_TRACE, riscv64, x86
from stub.targets.linux.control.classifier import Cause, Observation, classify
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
    return Observation(State.SIGNAL_STOP, number, siginfo.make(number, code, address), PC, **facts)


def cause(seen, mode=Mode.CONTINUE, arch=X86, **sites):
    return classify(seen, Plan(mode), arch, Sites(**sites))


@pytest.mark.parametrize(
    ("state", "mode", "expected"),
    [
        (State.SYSCALL_ENTRY, Mode.TO_SYSCALL, Cause.SYSCALL_ENTRY),
        (State.SYSCALL_EXIT, Mode.FINISH_SYSCALL, Cause.SYSCALL_EXIT),
        (State.EVENT_STOP, Mode.BORN, Cause.BIRTH),
        (State.EVENT_STOP, Mode.ENTER_HANDLER, Cause.HANDLER_ENTRY),
        (State.EVENT_STOP, Mode.STEP, Cause.INTERRUPT),
        (State.EVENT_STOP, Mode.SEIZED, Cause.INTERRUPT),
    ],
)
def test_stops_without_a_signal(state, mode, expected):
    assert cause(Observation(state, SIGTRAP), mode) is expected


@pytest.mark.parametrize(
    ("arch", "code", "address"), [(X86, SI_KERNEL, PC - 1), (RISCV, TRAP_BRKPT, PC)]
)
def test_whose_trap_it_is(arch, code, address):
    seen = signal(SIGTRAP, code)
    assert cause(seen, arch=arch, is_our_trap=address, is_programs_trap=address) is Cause.TRAP
    assert cause(seen, arch=arch, is_inside_jump=address) is Cause.BRANCH_INTO_JUMP
    assert cause(seen, arch=arch, is_programs_trap=address) is Cause.PROGRAMS_TRAP
    assert cause(seen, arch=arch, is_our_trap=address + 1) is Cause.SIGNAL


def test_a_step_is_ours_only_if_we_asked_for_one():
    assert cause(signal(SIGTRAP, TRAP_TRACE), Mode.STEP) is Cause.STEP
    assert cause(signal(SIGTRAP, TRAP_TRACE), Mode.CONTINUE) is Cause.SIGNAL


def test_a_step_onto_a_trap_is_that_trap():
    assert cause(signal(SIGTRAP, SI_KERNEL), Mode.STEP, is_our_trap=PC - 1) is Cause.TRAP


def test_triggers():
    assert cause(signal(SIGSTOP, POLL_IN)) is Cause.TRIGGER
    assert cause(signal(SIGTRAP, TRAP_HWBKPT, has_ptrace_triggers=True)) is Cause.TRIGGER
    assert cause(signal(SIGTRAP, TRAP_HWBKPT)) is Cause.SIGNAL


@pytest.mark.parametrize("number", [SIGTRAP, SIGSEGV, SIGILL, SIGSTOP, SIGALRM])
def test_a_signal_that_was_sent_is_the_programs_wherever_it_arrives(number):
    seen = signal(number, SI_USER, PC, was_testing=True, has_ptrace_triggers=True)
    sites = {"is_our_trap": PC - 1, "is_inside_jump": PC, "is_guard_fault": PC}
    assert cause(seen, Mode.STEP, **sites) is Cause.SIGNAL


def test_faults():
    denied = signal(SIGSEGV, SEGV_ACCERR, DATA)
    assert cause(denied, is_guard_fault=DATA) is Cause.GUARD_FAULT
    assert cause(denied, has_breakpoint=DATA) is Cause.SIGNAL
    assert cause(signal(SIGSEGV, SEGV_MAPERR, DATA), is_guard_fault=DATA) is Cause.SIGNAL
    unexecutable = signal(SIGSEGV, SEGV_ACCERR, PC)
    assert cause(unexecutable, has_breakpoint=PC) is Cause.UNEXECUTABLE_BREAKPOINT
    assert cause(signal(SIGILL, 1), is_inside_jump=PC) is Cause.BRANCH_INTO_JUMP
    assert cause(signal(SIGILL, 1)) is Cause.SIGNAL


@pytest.mark.parametrize(
    "raised",
    [(SIGTRAP, SI_KERNEL), (SIGSEGV, SEGV_MAPERR), (SIGSEGV, SEGV_ACCERR), (SIGSTOP, POLL_IN)],
)
def test_whatever_a_pads_test_raises_is_left_to_the_stub(raised):
    assert (
        cause(signal(*raised, DATA, was_testing=True), is_guard_fault=DATA) is Cause.PAD_CONDITION
    )
