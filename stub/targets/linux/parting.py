"""Letting a process go, as it would be had it never been traced, and killing one."""

import os
from contextlib import suppress
from signal import SIGINT, SIGKILL, SIGTRAP

from stub.targets.api.requests import Policy
from stub.targets.api.stops import Signalled
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.control import RunControl
from stub.targets.linux.family import Family
from stub.targets.linux.injection import put_off_call
from stub.targets.linux.points import triggers
from stub.targets.linux.process import LinuxProcess
from stub.targets.linux.ptrace import ThreadGone
from stub.targets.linux.requeuing import requeue_signals
from stub.targets.linux.thread import LinuxThread, Place


def detach(family: Family, control: RunControl, policy: Policy, process: LinuxProcess) -> None:
    _stop_all(family, control, process)
    for thread in list(process.threads.values()):
        for child in family.unseen_children(thread):
            detach(family, control, policy, child)
    with suppress(ThreadGone):
        for thread in process.threads.values():
            _finish_repair(thread)
        _clean_memory(control, process)
    for thread in process.threads.values():
        with suppress(ThreadGone):
            _detach_thread(thread, policy)
    family.forget_process(process)
    if parent := process.vfork_parent:
        control.make_ready(parent)


def _stop_all(family: Family, control: RunControl, process: LinuxProcess) -> None:
    if any(thread.process is process for thread, _ in family.tracer.unhandled):
        control.handle_statuses()
    while running := [thread for thread in process.threads.values() if thread.running]:
        control.pause(running)
        if any(thread.running and thread.vfork_child for thread in running):
            family.tracer.wait_for_any()
            control.handle_statuses()


def _finish_repair(thread: LinuxThread) -> None:
    """In case a bug of ours has cut short the handling of a fault."""
    if thread.siginfo and siginfo.is_fault(thread.siginfo) and not thread.gone:
        stops = (thread.last_stop, *thread.unreported)
        if not (thread.outbox or any(isinstance(stop, Signalled) for stop in stops)):
            thread.process.signal_actions.repair(thread, siginfo.number_and_code(thread.siginfo)[0])


def _clean_memory(control: RunControl, process: LinuxProcess) -> None:
    space, parent = process.space, process.vfork_parent
    if not process.threads:
        return
    if parent and parent in space.threads:
        # The memory is the parent's too, so the points are only away until the child is done.
        control.settle(space, [parent])
        return
    control.pause([thread for thread in space.threads if thread.running])
    space.release()


def _detach_thread(thread: LinuxThread, policy: Policy) -> None:
    if thread.gone:
        return
    triggers.arm(thread, (), use_perf=False)
    for stop in (thread.last_stop, *thread.unreported):
        if isinstance(stop, Signalled) and is_owed(thread, stop, policy):
            thread.deliver(stop.signal)
    if thread.place is Place.ENTRY:  # a detach wakes it as a signal would, and could fail the call
        put_off_call(thread)
    if thread.outbox.needs_stand_ins(directly=thread.place is Place.SIGNAL):
        requeue_signals(thread)
    number = thread.take_signal() if thread.outbox else 0
    thread.release_registers()
    ptrace.request(ptrace.DETACH, thread.tid, 0, number)


def is_owed(thread: LinuxThread, stop: Signalled, policy: Policy) -> bool:
    """Whether a signal really arrived, and the user has not asked for it to be held back."""
    if not thread.has_received(stop.signal):
        return False
    if stop is not thread.last_stop:
        return True
    if policy.program_signals is None:
        return stop.signal not in (SIGTRAP, SIGINT)
    return stop.signal in policy.program_signals


def kill(family: Family, control: RunControl, process: LinuxProcess) -> None:
    threads = list(process.threads.values())
    for thread in threads:
        for child in family.unseen_children(thread):
            kill(family, control, child)
    # By thread too, for those that share the memory but are processes to the kernel.
    for tid in {process.pid, *(thread.tid for thread in threads if not thread.gone)}:
        with suppress(ProcessLookupError):
            os.kill(tid, SIGKILL)
    for thread in threads:
        family.tracer.expect_status(thread)
    control.handle_statuses()
    while process.pid in family.processes:
        family.tracer.wait_for_any()
        control.handle_statuses()
    family.reports.forget_endings(process.pid)
    family.lost_a_runner = False
