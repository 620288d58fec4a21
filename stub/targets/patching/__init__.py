"""Live patching: redirecting a process's functions to those of a library, and back."""

from stub.targets.api.abilities import StoppedProcess
from stub.targets.api.target import Process, Thread

Stopped = StoppedProcess[Process, Thread]
