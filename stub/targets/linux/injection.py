"""System calls made by a stopped thread on our behalf. They undo themselves."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from signal import SIGSTOP

from stub.targets import TargetError
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.outbox import Signal
from stub.targets.linux.status import Event
from stub.targets.linux.thread import Call, LinuxThread, Place


class CallFailed(TargetError):
    pass


def can_inject_freely(thread: LinuxThread) -> bool:
    """Whether the thread can make a call for us with no side effect at all.

    If a call of its own has been cut short, the kernel holds state for it that ours would
    destroy: whether a handler makes it fail with EINTR, and a signal mask that it waited under.
    """
    if thread.running or thread.gone or thread.place is Place.MIDWAY:
        return False
    return not thread.was_cut_short()


class Injector:
    """Makes calls in one thread by way of an instruction that the program already has."""

    def __init__(self, thread: LinuxThread) -> None:
        self.thread = thread
        self._space = thread.process.space
        self._arch = thread.process.arch
        # The call that the thread was entering, and will be again.
        self.entering: Call | None = thread.call if thread.place is Place.ENTRY else None

    def call(self, name: str, *arguments: int) -> int:
        self.enter(self._arch.syscalls.numbers[name], arguments)
        self.run_until(Event.SYSCALL)
        result = self.thread.get(self._arch.syscalls.result, signed=True)
        if -4096 < result < 0:
            raise CallFailed(f"{name} in the process failed: {os.strerror(-result)}")
        return result % (1 << 8 * self._arch.word_size)

    def enter(self, number: int, arguments: Sequence[int]) -> None:
        """Always from outside a call: some kernels put the first argument out of reach."""
        if self.thread.place is Place.ENTRY:
            self.skip_call()
        self.aim(self._space.syscall_instruction(), number, arguments)
        self.run_until(Event.SYSCALL)

    def aim(self, pc: int, number: int, arguments: Sequence[int]) -> None:
        thread, abi = self.thread, self._arch.syscalls
        thread.set(self._arch.pc, pc)
        thread.set(abi.current, -1)
        thread.set(abi.number, number)
        for register, value in zip(abi.arguments, arguments, strict=False):
            thread.set(register, value)

    def skip_call(self) -> None:
        """By making a harmless one. A seccomp filter could take no call at all for a bad one."""
        abi = self._arch.syscalls
        self.thread.set(abi.current, abi.numbers["getpid"])
        self.run_until(Event.SYSCALL)

    def reach_pause(self) -> None:
        """The kernel restarts a call only on its way through signal delivery."""
        ptrace.request(ptrace.INTERRUPT, self.thread.tid)
        self.run_until(Event.PAUSE)

    def run_until(self, wanted: Event) -> None:
        thread, tracer = self.thread, self._space.tracer
        while (status := tracer.run_and_wait(thread, ptrace.SYSCALL)).event is not wanted:
            if status.event is not Event.SIGNAL:
                continue
            info = ptrace.get_siginfo(thread.tid)
            if status.value == SIGSTOP and not siginfo.is_from_perf(info):
                thread.outbox.append(Signal(SIGSTOP, info))  # the one that cannot be blocked
            elif siginfo.is_fault(info):
                raise CallFailed(f"a call made in the process raised signal {status.value}")


@contextmanager
def injecting(thread: LinuxThread, to_undo: bool = False) -> Iterator[Injector]:
    """Borrow a stopped thread, and give it back as it was. Undoing is worth any risk."""
    with thread.process.space.sandboxes.suspended(thread) as safe:
        if not (safe or to_undo):
            raise CallFailed("the program's seccomp filter might kill it for a call of ours")
        with _borrowing(thread) as injector:
            yield injector


@contextmanager
def _borrowing(thread: LinuxThread) -> Iterator[Injector]:
    arch, injector = thread.process.arch, Injector(thread)
    if thread.place is Place.MIDWAY:
        injector.run_until(Event.SYSCALL)
    cut_short = thread.was_cut_short()
    if cut_short and thread.place is Place.EXIT:
        injector.reach_pause()
    general, original = arch.pc.regset, injector.entering
    saved = thread.regset(*general)[:]
    mask = ptrace.get_sigmask(thread.tid)
    ptrace.set_sigmask(thread.tid, siginfo.EVERY_SIGNAL)
    try:
        yield injector
    finally:
        if thread.gone:
            raise ptrace.ThreadGone(thread.tid)
        if call := injector.entering:
            injector.enter(call.number, call.arguments)
        elif cut_short and thread.place is Place.EXIT:
            injector.reach_pause()
        ptrace.set_sigmask(thread.tid, mask)
        thread.replace_regset(general.note, saved)
        thread.must_reenter |= cut_short
        if call and original:
            changes = zip(arch.syscalls.arguments, original.arguments, call.arguments, strict=True)
            for register, before, after in changes:
                if before != after:
                    thread.set(register, after)


def put_off_call(thread: LinuxThread) -> None:
    """Take a thread that is entering a call back to just before it.

    gdb can save and restore that state, as it does around a function call. At the entry it
    cannot, and the call would be lost.
    """
    arch, call, injector = thread.process.arch, thread.call, Injector(thread)
    saved = thread.regset(*arch.pc.regset)[:]
    with thread.process.space.sandboxes.suspended(thread) as safe:
        if not safe:
            return
        injector.skip_call()
    injector.reach_pause()
    thread.replace_regset(arch.pc.regset.note, saved)
    injector.aim(thread.pc - len(arch.syscalls.instructions[0]), call.number, call.arguments)
