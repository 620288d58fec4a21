"""Decides why a thread has stopped. This is a pure function, which changes nothing."""

from enum import Enum, auto
from signal import SIGILL, SIGSEGV, SIGTRAP
from typing import NamedTuple, Protocol

from stub.targets.arch import TRAP_HWBKPT, Architecture
from stub.targets.linux.kernel import siginfo
from stub.targets.linux.tracee.state import Mode, Plan, State


class Cause(Enum):
    BIRTH = auto()
    INTERRUPT = auto()  # It is our own, or a group-stop has begun or ended.
    HANDLER_ENTRY = auto()
    SYSCALL_ENTRY = auto()
    SYSCALL_EXIT = auto()
    TRIGGER = auto()
    STEP = auto()
    TRAP = auto()
    BRANCH_INTO_JUMP = auto()  # A branch has landed inside the jump to a pad.
    PROGRAMS_TRAP = auto()
    PAD_CONDITION = auto()  # A pad's test is true, or has faulted or met a guard or a trigger.
    GUARD_FAULT = auto()
    # gdb has functions return to a breakpoint on the stack, where no trap can run.
    UNEXECUTABLE_BREAKPOINT = auto()
    SIGNAL = auto()
    # The rest are never the result of `classify`. Run control finds them by itself.
    BREAKPOINT_AHEAD = auto()  # A supervised thread is about to run a breakpoint's instruction.
    WATCHPOINT_AHEAD = auto()  # It is about to touch watched memory.
    STEP_TRAP = auto()  # A step that was made with traps has ended.
    SYSCALL_RETURN = auto()  # A call has ended, and the other threads have been heard from since.


class Observation(NamedTuple):
    state: State
    number: int = 0
    # The rest is known only at a signal-delivery-stop, and after the thread has left any pad.
    info: bytes = b""
    pc: int = 0
    was_testing: bool = False
    has_ptrace_triggers: bool = False


class Sites(Protocol):
    """What there is at an address."""

    def is_our_trap(self, address: int) -> bool: ...
    def is_inside_jump(self, address: int) -> bool: ...
    def is_programs_trap(self, address: int) -> bool: ...
    def is_guard_fault(self, address: int) -> bool: ...
    def has_breakpoint(self, address: int) -> bool: ...


_BY_STATE = {State.SYSCALL_ENTRY: Cause.SYSCALL_ENTRY, State.SYSCALL_EXIT: Cause.SYSCALL_EXIT}
_BY_MODE = {Mode.BORN: Cause.BIRTH, Mode.ENTER_HANDLER: Cause.HANDLER_ENTRY}


def classify(seen: Observation, plan: Plan, arch: Architecture, sites: Sites) -> Cause:
    if not seen.info:
        return _BY_STATE.get(seen.state) or _BY_MODE.get(plan.mode, Cause.INTERRUPT)
    if siginfo.is_from_perf(seen.info):
        return Cause.PAD_CONDITION if seen.was_testing else Cause.TRIGGER
    if not siginfo.is_fault(seen.info):
        return Cause.SIGNAL
    if seen.was_testing:
        return Cause.PAD_CONDITION
    number, code = siginfo.number_and_code(seen.info)
    if number == SIGTRAP:
        return _classify_sigtrap(seen, code, plan, arch, sites)
    if number == SIGILL and sites.is_inside_jump(seen.pc):
        return Cause.BRANCH_INTO_JUMP
    if (number, code) == (SIGSEGV, siginfo.SEGV_ACCERR):
        return _classify_denial(siginfo.fault_address(seen.info), seen.pc, sites)
    return Cause.SIGNAL


def _classify_sigtrap(
    seen: Observation, code: int, plan: Plan, arch: Architecture, sites: Sites
) -> Cause:
    if plan.mode.steps and arch.is_step_end(code):
        return Cause.STEP
    if seen.has_ptrace_triggers and code == TRAP_HWBKPT:
        return Cause.TRIGGER
    address = arch.trap_address(seen.pc, code)
    if address is None:
        return Cause.SIGNAL
    if sites.is_our_trap(address):
        return Cause.TRAP
    if sites.is_inside_jump(address):
        return Cause.BRANCH_INTO_JUMP
    return Cause.PROGRAMS_TRAP if sites.is_programs_trap(address) else Cause.SIGNAL


def _classify_denial(address: int, pc: int, sites: Sites) -> Cause:
    if sites.is_guard_fault(address):
        return Cause.GUARD_FAULT
    at_breakpoint = address == pc and sites.has_breakpoint(address)
    return Cause.UNEXECUTABLE_BREAKPOINT if at_breakpoint else Cause.SIGNAL
