"""Leaves a thread as it would be had it never been traced, with every signal that it is owed."""

from signal import SIGINT, SIGSTOP, SIGTRAP

from stub.targets import TargetError
from stub.targets.api.requests import Policy
from stub.targets.api.stops import Signalled
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.tracee import State, Tracee, Tracer
from stub.targets.linux.tracee.signals import Signal


def finish_repair(thread: LinuxThread) -> None:
    """Finish what was prepared for the thread, or what a bug of ours has cut short."""
    tracee, info = thread.tracee, thread.tracee.signals.received
    tracee.signals.restore_mask()
    thread.points.syscall.abandon()  # It may have been given copies for a call that never began.
    if info and siginfo.is_fault(info) and not tracee.signals.owed:
        stops = (thread.last_stop, *thread.unreported)
        if not any(isinstance(stop, Signalled) for stop in stops):
            thread.process.signal_actions.repair(tracee, siginfo.number_of(info))


def return_signals(thread: LinuxThread, policy: Policy) -> None:
    """Raise TargetError if the kernel has no room for a signal that the thread is owed."""
    tracee, signals = thread.tracee, thread.tracee.signals
    for stop in (thread.last_stop, *thread.unreported):
        if isinstance(stop, Signalled) and is_owed(thread, stop, policy):
            signals.deliver(stop.signal)
            signals.replace_received(None)
    if tracee.state is State.SYSCALL_ENTRY:
        # A detach wakes the thread as a signal would, which could make the call fail.
        thread.process.space_points.injector.put_off_syscall(tracee)
    if signals.needs_stand_ins(tracee.state is State.SIGNAL_STOP):
        _requeue_signals(thread.process.space.tracer, tracee)
        if signals.owed:
            raise TargetError(f"the queue of thread {tracee.tid} is too full to take a signal back")


def detach_thread(tracee: Tracee) -> None:
    tracee.triggers.arm(())
    number = tracee.take_signal()
    tracee.rseq.pay_abort()
    tracee.registers.release()
    ptrace.request(ptrace.DETACH, tracee.tid, 0, number)


def is_owed(thread: LinuxThread, stop: Signalled, policy: Policy) -> bool:
    """Whether a signal really arrived, and the user has not asked for it to be held back."""
    if not thread.tracee.signals.has_received(stop.signal):
        return False
    if stop is not thread.last_stop:
        return True
    if policy.program_signals is None:
        return stop.signal not in (SIGTRAP, SIGINT)
    return stop.signal in policy.program_signals


def _requeue_signals(tracer: Tracer, tracee: Tracee) -> None:
    """Leave undelivered signals in the kernel's queue, as they were first sent.

    After a detach nobody would swap the real siginfo in for a stand-in's. But when ptrace hands a
    signal to a thread that blocks it, the kernel queues it again with the siginfo that we gave it.
    """
    signals = tracee.signals.take_as_stand_ins()
    if tracee.state.in_syscall:  # The call could block before any signal is delivered.
        return
    mask = ptrace.get_sigmask(tracee.tid)
    for signal in signals:
        while signal.number != SIGSTOP and _has_stand_in(tracee, signal):
            if _move_next_to_back(tracer, tracee, signal):
                break
    ptrace.set_sigmask(tracee.tid, mask)


def _has_stand_in(tracee: Tracee, signal: Signal) -> bool:
    """A standard signal may have merged with one that was pending."""
    ours = filter(siginfo.is_from_us, ptrace.queued_signals(tracee.tid))
    return signal.number in map(siginfo.number_of, ours)


def _move_next_to_back(tracer: Tracer, tracee: Tracee, signal: Signal) -> bool:
    """Requeue the next signal of this number. Return whether it was the stand-in."""
    ptrace.set_sigmask(tracee.tid, siginfo.EVERY_SIGNAL & ~siginfo.bit(signal.number))
    status = tracer.run_to_stop(tracee, ptrace.CONT)
    if status.event is not ptrace.Event.SIGNAL:
        return False
    found = status.value == signal.number and siginfo.is_from_us(ptrace.get_siginfo(tracee.tid))
    if found and signal.info:
        ptrace.set_siginfo(tracee.tid, signal.info)
    ptrace.set_sigmask(tracee.tid, siginfo.EVERY_SIGNAL)
    ptrace.request(ptrace.INTERRUPT, tracee.tid)
    tracer.run_to_stop(tracee, ptrace.CONT, status.value)
    return found
