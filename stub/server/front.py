"""The process that the user started. It only stands in front of the one that does the work.

A tracer that is killed outright leaves its traps behind. So if this one is, the other sees its
lifeline close, and has time to leave every process clean.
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
        _step_aside(needs_terminal)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return _wait_for(worker) if worker else work(front)


def _step_aside(needs_terminal: bool) -> None:
    """Out of reach of a SIGKILL that is aimed at the job, or at everything named trapline."""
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
    """As a container's first process, this reaps its orphans too."""
    while (ended := os.wait())[0] != worker:
        pass
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code
