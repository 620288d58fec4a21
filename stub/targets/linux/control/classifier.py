"""Decides why a thread has stopped. It only asks questions, and changes nothing."""

from enum import Enum, auto
from signal import SIGILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP
from typing import NamedTuple, Protocol

from stub.targets.arch import TRAP_HWBKPT, Architecture
from stub.targets.linux.kernel import siginfo
from stub.targets.linux.tracee import Mode, Plan, State


class Reason(Enum):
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
    COPIED_TRAP = auto()  # The program has copied a trap of ours with its code.
    COPIED_JUMP = auto()  # It has copied the jump to a pad, which from there has led nowhere.
    PAD_CONDITION = auto()  # A pad's test is true, has faulted, or has met a guard or a trigger.
    DISPATCHED_CALL = auto()  # The kernel has stopped a call from code that has no filters.
    GUARD_FAULT = auto()
    # gdb has functions return to a breakpoint on the stack, where no trap can run.
    UNEXECUTABLE_BREAKPOINT = auto()
    SIGNAL = auto()
    __hash__ = object.__hash__


class Observation(NamedTuple):
    state: State
    number: int = 0
    # The rest is known only at a signal-delivery-stop, and after the thread has left any pad.
    code: int = 0
    info: bytes = b""
    pc: int = 0
    was_testing: bool = False
    has_ptrace_triggers: bool = False


class Sites(Protocol):
    """What there is at an address."""

    def is_our_trap(self, address: int) -> bool: ...
    def is_inside_jump(self, address: int) -> bool: ...
    def is_programs_trap(self, address: int) -> bool: ...
    def is_copied_trap(self, address: int) -> bool: ...
    def is_wild_jump(self, address: int) -> bool: ...
    def is_guard_fault(self, address: int) -> bool: ...
    def has_breakpoint(self, address: int) -> bool: ...


_BY_STATE = {State.SYSCALL_ENTRY: Reason.SYSCALL_ENTRY, State.SYSCALL_EXIT: Reason.SYSCALL_EXIT}
_BY_MODE = {Mode.BORN: Reason.BIRTH, Mode.ENTER_HANDLER: Reason.HANDLER_ENTRY}


def classify(seen: Observation, plan: Plan, arch: Architecture, sites: Sites) -> Reason:
    if not seen.info:
        return _BY_STATE.get(seen.state) or _BY_MODE.get(plan.mode, Reason.INTERRUPT)
    if (seen.number, seen.code) == (SIGSTOP, siginfo.POLL_IN):  # perf has sent it.
        return Reason.PAD_CONDITION if seen.was_testing else Reason.TRIGGER
    if seen.code <= 0 or seen.number not in siginfo.FAULTS:  # No instruction has raised it.
        return Reason.SIGNAL
    if seen.was_testing:
        return Reason.PAD_CONDITION
    if seen.number == SIGTRAP:
        return _classify_sigtrap(seen, plan, arch, sites)
    if plan.allowed_calls and (seen.number, seen.code) == (SIGSYS, siginfo.SYS_USER_DISPATCH):
        return Reason.DISPATCHED_CALL
    if seen.number == SIGILL and sites.is_inside_jump(seen.pc):
        return Reason.BRANCH_INTO_JUMP
    return _classify_sigsegv(seen, sites) if seen.number == SIGSEGV else Reason.SIGNAL


def _classify_sigtrap(seen: Observation, plan: Plan, arch: Architecture, sites: Sites) -> Reason:
    if plan.mode.steps and arch.is_step_end(seen.code):
        return Reason.STEP
    if seen.has_ptrace_triggers and seen.code == TRAP_HWBKPT:
        return Reason.TRIGGER
    address = arch.trap_address(seen.pc, seen.code)
    if address is None:
        return Reason.SIGNAL
    if sites.is_our_trap(address):
        return Reason.TRAP
    if sites.is_inside_jump(address):
        return Reason.BRANCH_INTO_JUMP
    if not sites.is_programs_trap(address):
        return Reason.SIGNAL
    return Reason.COPIED_TRAP if sites.is_copied_trap(address) else Reason.PROGRAMS_TRAP


def _classify_sigsegv(seen: Observation, sites: Sites) -> Reason:
    address, is_denial = siginfo.fault_address(seen.info), seen.code == siginfo.SEGV_ACCERR
    if is_denial and sites.is_guard_fault(address):
        return Reason.GUARD_FAULT
    if address != seen.pc:
        return Reason.SIGNAL
    if is_denial and sites.has_breakpoint(address):
        return Reason.UNEXECUTABLE_BREAKPOINT
    return Reason.COPIED_JUMP if sites.is_wild_jump(address) else Reason.SIGNAL
