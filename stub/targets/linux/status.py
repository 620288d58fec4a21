"""Wait statuses, decoded in one place."""

import os
import signal
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Event(Enum):
    EXITED = auto()  # value: the exit code
    KILLED = auto()  # value: the signal
    SIGNAL = auto()  # value: the signal
    SYSCALL = auto()
    PAUSE = auto()  # value: SIGTRAP, or the stop signal while the process is job-stopped
    FORK = auto()
    VFORK = auto()
    CLONE = auto()
    EXEC = auto()  # value: the id that the thread had before
    VFORK_DONE = auto()
    EXITING = auto()  # value: its exit code, or -1 if the whole process is ending
    # Never from the kernel, but our own findings:
    BREAKPOINT = auto()  # a stepped thread is about to run a breakpoint's instruction
    WATCHPOINT = auto()  # a stepped thread is about to touch watched memory
    RETURNED = auto()  # a system call has ended, and the other threads have been heard since
    STEPPED = auto()  # a step made with traps has ended


class Status(NamedTuple):
    event: Event
    value: int = 0


ENDINGS = (Event.EXITED, Event.KILLED, Event.EXITING)

_PTRACE_EVENTS = {
    1: Event.FORK,
    2: Event.VFORK,
    3: Event.CLONE,
    4: Event.EXEC,
    5: Event.VFORK_DONE,
    6: Event.EXITING,
    128: Event.PAUSE,
}


@cache
def decode(status: int) -> Status:
    if os.WIFEXITED(status):
        return Status(Event.EXITED, os.WEXITSTATUS(status))
    if os.WIFSIGNALED(status):
        return Status(Event.KILLED, os.WTERMSIG(status))
    number = os.WSTOPSIG(status)
    if number == signal.SIGTRAP | 0x80:
        return Status(Event.SYSCALL)
    return Status(_PTRACE_EVENTS.get(status >> 16, Event.SIGNAL), number)
