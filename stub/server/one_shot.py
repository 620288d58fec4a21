"""`--monitor`: run monitor commands on a process or a core and leave, with no client."""

import json
import math
import select
import signal
import time
from collections.abc import Callable
from contextlib import closing

from stub import monitor
from stub.diagnostics import say, warn
from stub.server.console import Console
from stub.server.front import ENDING_SIGNALS, Front
from stub.server.settings import Inquiry
from stub.targets import TargetError
from stub.targets.api.requests import EVERY_THREAD, Action, Motion, Policy
from stub.targets.api.target import Target, refuse

_SAMPLE_SECONDS = 0.01


class _Interrupted(Exception):
    """A signal has asked trapline to end. The argument is its number."""


def answer(inquiry: Inquiry, front: Front) -> int:
    """Return trapline's exit status: 0 if the commands ran, whatever they found."""
    # Ending signals are checked for only between steps, so that the process is always left clean.
    heeded = [n for n in ENDING_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]
    signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
    # Reports are printed after the detach, so that a slow reader does not hold the process up.
    reports: list[monitor.Report] = []
    status = 0
    try:
        for line in inquiry.commands:
            monitor.find(line)  # a mistyped command must not stop the process
        _Visit(inquiry, front).run(reports.append)
    except (monitor.CommandError, TargetError) as error:
        warn(str(error))
        reports.append(monitor.Report("", {"error": str(error)}))
        status = 1
    except _Interrupted as interruption:
        warn("interrupted")
        status = 128 + interruption.args[0]
    signal.pthread_sigmask(signal.SIG_UNBLOCK, set(heeded) - {signal.SIGINT} - signal.sigpending())
    for report in reports:
        text = json.dumps(report.data) + "\n" if inquiry.json else report.text
        Console.print_here(text.encode(errors="replace"))
    return status


def _open_target(inquiry: Inquiry) -> Target:
    if inquiry.core:
        from stub.targets.core.target import CoreTarget

        return CoreTarget(*inquiry.core)
    from stub.targets.linux.options import Options
    from stub.targets.linux.target import LinuxTarget

    return LinuxTarget(Options(Console.print_here, inquiry.disabled))


class _Visit:
    def __init__(self, inquiry: Inquiry, front: Front) -> None:
        self._inquiry = inquiry
        self._front = front
        self._target = _open_target(inquiry)

    def run(self, keep: Callable[[monitor.Report], None]) -> None:
        *earlier, last = self._inquiry.commands
        with closing(self._target) as target:
            try:
                target.policy.become(Policy(passed_signals=frozenset(range(1, 65))))
                if self._inquiry.attach:
                    (target.starting or refuse(target, "attach")).attach(self._inquiry.attach)
                for line in earlier:
                    keep(monitor.run(self._context(), line))
                if self._inquiry.after:
                    self._let_run(self._inquiry.after)
                keep(monitor.run(self._context(), last))
            finally:
                for pid in list(target.processes):
                    target.detach(pid)

    def _context(self) -> monitor.Context:
        process = next(iter(self._target.processes.values()), None)
        return monitor.Context(self._target, process, self._show)

    def _show(self, progress: str) -> None:
        self._check_for_interruption()
        say(progress)

    def _check_for_interruption(self) -> None:
        if pending := signal.sigpending() & set(ENDING_SIGNALS):
            raise _Interrupted(min(pending))
        if select.select([self._front.lifeline_fd], [], [], 0)[0]:
            raise _Interrupted(signal.SIGKILL)

    def _let_run(self, seconds: float) -> None:
        target, context = self._target, self._context()
        process, go = context.process, [Action(EVERY_THREAD, Motion.CONTINUE)]
        running = target.running or refuse(target, "run the program")
        sampled = start = time.monotonic()
        running.resume(go)
        while (now := time.monotonic()) - start < seconds:
            elapsed = now - start
            while running.next_stop():
                if not target.processes:
                    raise TargetError(f"process {process.pid} ended after {elapsed:.1f} seconds")
                running.resume(go)
            if now - sampled >= _SAMPLE_SECONDS:
                sampled = now
                if target.timing:
                    target.timing.sample_waits()
                self._check_for_interruption()
                done, total = int(1000 * elapsed), math.ceil(1000 * seconds)
                context.progress("Letting the process run", done, total)
            select.select([running.wakeup_fd], [], [], _SAMPLE_SECONDS)
        target.standing_stops()
        if process.counting:
            process.counting.mark_counts()
