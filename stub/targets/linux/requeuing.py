"""Leaves a thread's undelivered signals in the kernel's queue, as they were first sent.

While we trace it, we send stand-ins and swap the real siginfo in at delivery. After a detach
nobody would. But a signal that ptrace hands to a thread that blocks it is queued again, with
whatever siginfo it was given.
"""

from signal import SIGSTOP

from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.outbox import Signal
from stub.targets.linux.status import Event
from stub.targets.linux.thread import LinuxThread, Place


def requeue_signals(thread: LinuxThread) -> None:
    signals = thread.outbox.resend_all(thread.tid)
    if thread.place in (Place.ENTRY, Place.MIDWAY):  # the call could block before any delivery
        return
    mask = ptrace.get_sigmask(thread.tid)
    for signal in signals:
        while signal.number != SIGSTOP and _has_stand_in(thread, signal):
            if _swap_next(thread, signal):
                break
    ptrace.set_sigmask(thread.tid, mask)


def _has_stand_in(thread: LinuxThread, signal: Signal) -> bool:
    """A standard signal may have merged with one that was pending."""
    ours = filter(siginfo.is_from_us, ptrace.queued_signals(thread.tid))
    return any(siginfo.number_and_code(info)[0] == signal.number for info in ours)


def _swap_next(thread: LinuxThread, signal: Signal) -> bool:
    """Move the next signal of this number to the back. Return whether it was the stand-in."""
    tracer = thread.process.space.tracer
    ptrace.set_sigmask(thread.tid, siginfo.EVERY_SIGNAL & ~siginfo.bit(signal.number))
    status = tracer.run_and_wait(thread, ptrace.CONT)
    if status.event is not Event.SIGNAL:
        return False
    found = status.value == signal.number and siginfo.is_from_us(ptrace.get_siginfo(thread.tid))
    if found and signal.info:
        ptrace.set_siginfo(thread.tid, signal.info)
    ptrace.set_sigmask(thread.tid, siginfo.EVERY_SIGNAL)
    ptrace.request(ptrace.INTERRUPT, thread.tid)
    tracer.run(thread, ptrace.CONT, status.value)
    tracer.take_status(thread)
    return found
