"""Wait statuses, decoded in one place."""

import os
import signal
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from stub.targets.linux.kernel import ptrace


class Event(Enum):
    EXITED = auto()  # The value is the exit code.
    KILLED = auto()  # The value is the signal.
    SIGNAL = auto()  # The value is the signal.
    SYSCALL = auto()
    STOP = auto()  # The value is SIGTRAP, or the stop signal while the process is in a group-stop.
    FORK = auto()
    VFORK = auto()
    CLONE = auto()
    EXEC = auto()  # The tracer makes the value the id that the thread had before.
    VFORK_DONE = auto()
    EXITING = auto()  # The tracer makes the value the exit code, or -1 if the process is ending.
    __hash__ = object.__hash__  # This is much quicker than the hash that Enum gives.


class Status(NamedTuple):
    event: Event
    value: int = 0


_PTRACE_EVENTS = {
    ptrace.EVENT_FORK: Event.FORK,
    ptrace.EVENT_VFORK: Event.VFORK,
    ptrace.EVENT_CLONE: Event.CLONE,
    ptrace.EVENT_EXEC: Event.EXEC,
    ptrace.EVENT_VFORK_DONE: Event.VFORK_DONE,
    ptrace.EVENT_EXIT: Event.EXITING,
    ptrace.EVENT_STOP: Event.STOP,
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
