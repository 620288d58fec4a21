"""The process that the user started. It forks a worker, and only forwards signals to it.

A tracer that gets SIGKILL leaves its traps behind, so the worker does the tracing. If the front is
killed, the worker sees the lifeline pipe close, and has time to leave every process clean.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class Front(NamedTuple):
    lifeline_fd: int  # readable once the front has gone
    process_group: int


def run_behind_front(work: Callable[[Front], int], needs_terminal: bool) -> int:
    """Return the exit status of `work`, in both processes."""
    lifeline, held = os.pipe()
    front = Front(lifeline, os.getpgrp())
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    worker = os.fork()
    os.close(lifeline if worker else held)
    if worker:
        _forward_signals(worker)
    else:
        _shield_worker(needs_terminal)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return _wait_for(worker) if worker else work(front)


def _shield_worker(needs_terminal: bool) -> None:
    """Move the worker out of reach of a SIGKILL aimed at the job, or at the name trapline."""
    if not needs_terminal:
        os.setpgid(0, 0)
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("debug-stub")


def _forward_signals(worker: int) -> None:
    def forward(received: int, _: object) -> None:
        with suppress(ProcessLookupError):  # it has just been reaped
            os.kill(worker, received)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, forward)


def _wait_for(worker: int) -> int:
    """Wait for the worker. If we are a container's first process, this reaps orphans too."""
    while (ended := os.wait())[0] != worker:
        pass
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code
