"""The states of a traced thread, the moves between them, and the ways to resume one."""

from enum import Enum
from typing import NamedTuple

from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.status import Event


class State(Enum):
    """Where a thread is. The stops have the names that ptrace(2) gives them."""

    # The columns are the name, `is_running`, `is_stopped` and `in_syscall`.
    RUNNING = "running", True, False, False
    IN_SYSCALL = "running in a call whose exit will stop it", True, False, True
    SIGNAL_STOP = "signal-delivery-stop", False, True, False
    EVENT_STOP = "PTRACE_EVENT_STOP", False, True, False
    SYSCALL_ENTRY = "syscall-enter-stop", False, True, True
    SYSCALL_EVENT = "stopped in the middle of a fork, clone or exec", False, True, True
    SYSCALL_EXIT = "syscall-exit-stop", False, True, False
    GONE = "exited, detached or replaced by exec", False, False, False

    def __init__(self, _: str, is_running: bool, is_stopped: bool, in_syscall: bool) -> None:
        self.is_running, self.is_stopped, self.in_syscall = is_running, is_stopped, in_syscall

    def after_request(self, request: int) -> "State":
        """Only PTRACE_SYSCALL makes the kernel report the exit of a call that has begun."""
        return State.IN_SYSCALL if self.in_syscall and request == ptrace.SYSCALL else State.RUNNING

    def after_event(self, event: Event) -> "State":
        if self is State.GONE:
            return self
        if event is Event.SYSCALL:
            return State.SYSCALL_EXIT if self.in_syscall else State.SYSCALL_ENTRY
        return _AFTER_EVENT[event]


_AFTER_EVENT = {
    Event.SIGNAL: State.SIGNAL_STOP,
    Event.STOP: State.EVENT_STOP,
    **dict.fromkeys((Event.FORK, Event.VFORK, Event.CLONE, Event.VFORK_DONE), State.SYSCALL_EVENT),
    # After an exec, a new Tracee takes over the id.
    **dict.fromkeys((Event.EXEC, Event.EXITING, Event.EXITED, Event.KILLED), State.GONE),
}


class Mode(Enum):
    """How far a thread may go. One that `runs_freely` can run code that we have not looked at."""

    # The columns are the meaning, the ptrace request, `runs_freely` and `steps`.
    BORN = "a new thread, which stops by itself", ptrace.CONT, True, False
    SEIZED = "just attached to, and already asked to stop", ptrace.CONT, True, False
    EXECED = "nowhere yet: it has just replaced its process's threads", ptrace.CONT, False, False
    LAUNCHED = "nowhere yet: it is before its first instruction", ptrace.CONT, False, False
    CONTINUE = "until a signal or an event", ptrace.CONT, True, False
    TO_SYSCALL = "until its next system call", ptrace.SYSCALL, True, False
    ENTER_SYSCALL = "into the call that is at the PC", ptrace.SYSCALL, False, False
    FINISH_SYSCALL = "to the end of the call that it is in", ptrace.SYSCALL, False, False
    ENTER_HANDLER = "to the first instruction of a signal handler", ptrace.SYSCALL, False, False
    STEP = "for one instruction", ptrace.SINGLESTEP, False, True
    STEP_TO_TRAPS = "until a trap where the instruction may lead", ptrace.CONT, False, True
    LISTEN = "nowhere, until its group-stop ends", ptrace.LISTEN, False, False

    def __init__(self, _: str, request: int, runs_freely: bool, steps: bool) -> None:
        self.request, self.runs_freely, self.steps = request, runs_freely, steps


class Plan(NamedTuple):
    """How a thread was resumed. The stop classifier gets it back with the next status."""

    mode: Mode
    # Signals to block and to unblock for this run only.
    blocks: int = 0
    unblocks: int = 0
    # Whether the signals that the thread is owed are handed over now, or wait for the next run.
    delivers: bool = True
    # For a step, the code at the PC, and the places where traps must end the step.
    instruction: bytes = b""
    targets: tuple[int, ...] = ()


BORN, SEIZED = Plan(Mode.BORN), Plan(Mode.SEIZED)
EXECED, LAUNCHED = Plan(Mode.EXECED), Plan(Mode.LAUNCHED)
# A thread that is added with any other plan is running, and has a stop on the way.
FIRST_STATE = {EXECED: State.SYSCALL_EVENT, LAUNCHED: State.SYSCALL_EXIT}
