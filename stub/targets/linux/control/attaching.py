"""Takes hold of every thread of a running process."""

import errno
import os
from contextlib import suppress
from functools import partial

from stub.targets import TargetError
from stub.targets.api.requests import ALL, ThreadId
from stub.targets.arch.host import architecture_for, host_architecture
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.scheduler import Scheduler
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.host.permissions import diagnose, explain_refusal
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.tracee import SEIZED


def attach(inferiors: Inferiors, scheduler: Scheduler, pid: int) -> LinuxThread:
    """Return the thread to show first. `pid` may be the id of any thread, as `top` shows it."""

    def refusal(reason: str) -> TargetError:
        return TargetError(f"Cannot attach to process {pid}: {reason}")

    try:
        pid = int(procfs.status(pid)[b"Tgid"])
    except TargetError:
        raise refusal("No such process") from None
    if pid in inferiors.processes:
        raise refusal("it is already being debugged")
    seized, number = _seize_threads(pid)
    if not seized:
        raise refusal(explain_refusal(pid, number))
    if (stopped := inferiors.tracer.await_unknown(seized)) is None:
        raise refusal("it has just exited")
    process = inferiors.add_process(pid, True, examine(inferiors, stopped))
    for tid, blocked_call in seized.items():
        inferiors.add_thread(process, tid, None, SEIZED).tracee.syscall.note_interrupt(blocked_call)
    scheduler.pause(process.space.threads)
    threads = inferiors.matching(ThreadId(pid, pid)) or inferiors.matching(ThreadId(pid, ALL))
    if not threads:
        inferiors.reports.forget_endings(pid)
        raise refusal("it has just exited")
    if rival := _rival_tracer(inferiors, pid):
        scheduler.detach(process)
        raise refusal(rival)
    return threads[0]


def examine(inferiors: Inferiors, stopped_tid: int) -> SpacePoints:
    """Make the address space of a process that we have just attached to or launched."""
    arch = architecture_for(partial(ptrace.probe_regset, stopped_tid))
    points = inferiors.new_space(arch, stopped_tid)
    if denial := points.space.memory.denial:
        raise TargetError(denial)
    return points


def _seize_threads(pid: int) -> tuple[dict[int, tuple[int, ...] | None], int]:
    """Trace each thread and ask it to stop. Return the calls they slept in, and the last errno.

    A thread that is born meanwhile to one that we hold is left out, as its parent reports it.
    """
    seized: dict[int, tuple[int, ...] | None] = {}
    forgets_calls = host_architecture().syscalls.rewinds_before_stop
    tried: set[int] = set()
    refusal = errno.ESRCH
    while fresh := [tid for tid in procfs.thread_ids(pid) if tid not in tried]:
        for tid in fresh:
            tried.add(tid)
            if tid != pid and procfs.is_kernel_worker(tid):  # It can neither meet nor pass a point.
                continue
            try:
                ptrace.request(ptrace.SEIZE, tid, 0, ptrace.options_for(True, tid == pid))
            except ptrace.ThreadGone:
                continue
            except ptrace.PtraceFailed as error:  # It has exited, is ours already, or is denied.
                refusal = error.errno
                continue
            seized[tid] = procfs.blocked_call(tid) if forgets_calls else None
            with suppress(ptrace.ThreadGone):
                ptrace.request(ptrace.INTERRUPT, tid)
    return seized, refusal


def _rival_tracer(inferiors: Inferiors, pid: int) -> str | None:
    """Say if another tracer has one of the threads, which would die at our first trap."""
    for tid in set(procfs.thread_ids(pid)) - inferiors.threads.keys():
        with suppress(TargetError):
            if int(procfs.status(tid)[b"TracerPid"]) not in (0, os.getpid()):
                return f"thread {tid}: {diagnose(tid)}"
    return None
