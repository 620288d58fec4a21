"""The states of a traced thread, the moves between them, and the ways to resume one."""

from enum import Enum
from typing import NamedTuple

from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.ptrace import Event


class State(Enum):
    """Where a thread is. The stops have the names that ptrace(2) gives them."""

    RUNNING = "running"
    IN_SYSCALL = "running in a syscall whose exit will stop it"
    SIGNAL_STOP = "signal-delivery-stop"
    EVENT_STOP = "PTRACE_EVENT_STOP"
    SYSCALL_ENTRY = "syscall-enter-stop"
    SYSCALL_EVENT = "stopped in the middle of a fork, clone or exec"
    SYSCALL_EXIT = "syscall-exit-stop"
    GONE = "exited, detached or replaced by exec"
    __hash__ = object.__hash__

    def __init__(self, _: str) -> None:
        self.is_running = self.name in ("RUNNING", "IN_SYSCALL")
        self.is_stopped = not self.is_running and self.name != "GONE"
        self.in_syscall = self.name in ("IN_SYSCALL", "SYSCALL_ENTRY", "SYSCALL_EVENT")


# Only PTRACE_SYSCALL makes the kernel report the exit of a call. Any other request is to RUNNING.
AFTER_SYSCALL = {s: State.IN_SYSCALL if s.in_syscall else State.RUNNING for s in State}
_STOPS = {
    Event.SIGNAL: State.SIGNAL_STOP,
    Event.STOP: State.EVENT_STOP,
    **dict.fromkeys((Event.FORK, Event.VFORK, Event.CLONE, Event.VFORK_DONE), State.SYSCALL_EVENT),
    # After an exec, a new Tracee takes over the id.
    **dict.fromkeys((Event.EXEC, Event.EXITING, Event.EXITED, Event.KILLED), State.GONE),
}
AFTER_EVENT = {
    **{state: _STOPS | {Event.SYSCALL: State.SYSCALL_ENTRY} for state in State},
    State.IN_SYSCALL: _STOPS | {Event.SYSCALL: State.SYSCALL_EXIT},
    State.GONE: dict.fromkeys(Event, State.GONE),
}


class Mode(Enum):
    """How far a thread may go, and the ptrace request for that."""

    BORN = "not resumed yet, for it is new and stops by itself", ptrace.CONT
    SEIZED = "not resumed yet, and already asked to stop", ptrace.CONT
    CONTINUE = "until a signal or an event", ptrace.CONT
    FILTERED = "until a signal, an event, or a system call that a filter stops", ptrace.CONT
    TO_SYSCALL = "until its next system call", ptrace.SYSCALL
    ENTER_SYSCALL = "into the call that is at the PC", ptrace.SYSCALL
    FINISH_SYSCALL = "to the end of the call that it is in", ptrace.SYSCALL
    ENTER_HANDLER = "to the first instruction of a signal handler", ptrace.SYSCALL
    STEP = "for one instruction", ptrace.SINGLESTEP
    STEP_TO_TRAPS = "until a trap where the instruction may lead", ptrace.CONT
    LISTEN = "nowhere, until its group-stop ends", ptrace.LISTEN
    __hash__ = object.__hash__

    def __init__(self, _: str, request: int) -> None:
        self.request = request
        # The thread can run code that we have not looked at, or make calls that we do not see.
        self.runs_freely = self.name in ("BORN", "SEIZED", "CONTINUE", "FILTERED", "TO_SYSCALL")
        self.is_unobserved = self.name == "CONTINUE"
        self.runs_code = self.name not in ("FINISH_SYSCALL", "ENTER_HANDLER", "LISTEN")
        self.steps = self.name in ("STEP", "STEP_TO_TRAPS")


class Plan(NamedTuple):
    """How a thread was resumed. The stop classifier gets it back with the next status."""

    mode: Mode
    # These signals are blocked, and these unblocked, for this run only.
    blocks: int = 0
    unblocks: int = 0
    # Whether the signals that the thread is owed are handed over now, or wait for the next run.
    delivers: bool = True
    # A step has the code at the PC, and may have the places where traps must end it.
    instruction: bytes = b""
    targets: tuple[int, ...] = ()
    # For this run, syscall user dispatch stops every call that is made from outside this range.
    allowed_calls: range | None = None


BORN, SEIZED = Plan(Mode.BORN), Plan(Mode.SEIZED)
