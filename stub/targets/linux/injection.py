"""System calls made by a stopped thread on our behalf. They undo themselves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGSTOP

from stub.targets import TargetError
from stub.targets.linux import procfs, ptrace, siginfo
from stub.targets.linux.status import Event
from stub.targets.linux.thread import ERESTARTNOINTR, LinuxThread, Place, Signal
from stub.targets.linux.tracer import Tracer

# Calls that swap the signal mask while they wait. The old mask returns only after the handler
# has been set up, and an injected call in between would bring it back too soon.
_MASK_SWAPPERS = frozenset({
    "rt_sigsuspend", "sigsuspend", "ppoll", "ppoll_time64", "pselect6", "pselect6_time64",
    "epoll_pwait", "epoll_pwait2", "io_pgetevents", "io_pgetevents_time64", "io_uring_enter",
})  # fmt: skip


class CallFailed(TargetError):
    pass


def has_swapped_mask(thread: LinuxThread) -> bool:
    return thread.was_cut_short() and thread.current_call().name in _MASK_SWAPPERS


def can_inject_freely(thread: LinuxThread) -> bool:
    """Whether the thread can make a call for us with no side effect at all."""
    if thread.running or thread.gone or thread.place is Place.MIDWAY:
        return False
    return not has_swapped_mask(thread)


class Injector:
    """Makes calls in one thread, with all signals blocked, by way of an existing instruction."""

    def __init__(self, tracer: Tracer, thread: LinuxThread) -> None:
        self.thread = thread
        self._tracer = tracer
        self._instruction = thread.process.space.syscall_instruction()
        self._arch = thread.process.arch

    def call(self, name: str, *arguments: int) -> int:
        self.enter(name, *arguments)
        result = self.finish()
        if -4096 < result < 0:
            raise CallFailed(f"{name} in the process failed: {os.strerror(-result)}")
        return result % (1 << 8 * self._arch.word_size)

    def enter(self, name: str, *arguments: int) -> None:
        abi = self._arch.syscalls
        self.reach_entry(abi.numbers[name])
        for register, value in zip(abi.arguments, arguments, strict=False):
            self.thread.set(register, value)

    def reach_entry(self, number: int) -> None:
        thread, abi = self.thread, self._arch.syscalls
        if thread.place is not Place.ENTRY:
            thread.set(self._arch.pc, self._instruction)
            thread.set(abi.number, number)
            thread.set(abi.current, -1)
            self.run_until(Event.SYSCALL)
        thread.set(abi.current, number)

    def finish(self) -> int:
        self.run_until(Event.SYSCALL)
        return self.thread.get(self._arch.syscalls.result, signed=True)

    def reach_pause(self) -> None:
        """The kernel restarts a call only on its way through signal delivery."""
        ptrace.request(ptrace.INTERRUPT, self.thread.tid)
        self.run_until(Event.PAUSE)

    def run_until(self, wanted: Event) -> None:
        thread = self.thread
        while (status := self._tracer.run_and_wait(thread, ptrace.SYSCALL)).event is not wanted:
            if status.event is not Event.SIGNAL:
                continue
            info = ptrace.get_siginfo(thread.tid)
            if status.value == SIGSTOP and not siginfo.is_from_perf(info):
                thread.outbox.append(Signal(SIGSTOP, info))  # the one that cannot be blocked
            elif siginfo.is_fault(info) and siginfo.number_and_code(info)[1] != siginfo.TRAP_HWBKPT:
                raise CallFailed(f"a call made in the process raised signal {status.value}")


@contextmanager
def injecting(tracer: Tracer, thread: LinuxThread) -> Iterator[Injector]:
    """Borrow a stopped thread, and give it back as it was."""
    injector = Injector(tracer, thread)
    if thread.place is Place.MIDWAY:
        injector.finish()
    general = thread.process.arch.pc.regset
    saved = thread.regset(*general)[:]
    entering = thread.current_call().number if thread.place is Place.ENTRY else None
    restarts = thread.will_restart_call()
    swapped = thread.place is Place.SIGNAL and has_swapped_mask(thread)
    waiting_mask = procfs.signal_set(thread.tid, b"SigBlk") if swapped else None
    mask = ptrace.get_sigmask(thread.tid)
    ptrace.set_sigmask(thread.tid, siginfo.EVERY_SIGNAL)
    try:
        yield injector
    finally:
        if thread.gone:
            raise ptrace.ThreadGone(thread.tid)
        if entering is not None:
            injector.reach_entry(entering)
        elif waiting_mask is not None:
            _swap_mask_again(injector, mask, waiting_mask)
        elif restarts and thread.place is Place.EXIT:
            injector.reach_pause()
        if waiting_mask is None:
            ptrace.set_sigmask(thread.tid, mask)
        thread.replace_regset(general.note, saved)


def put_off_call(tracer: Tracer, thread: LinuxThread) -> None:
    """Make a call that the thread is entering look like one that we interrupted.

    gdb can save and restore that state, as it does around a function call. At the entry it
    cannot, and the call would be lost.
    """
    arch, injector = thread.process.arch, Injector(tracer, thread)
    saved = thread.regset(*arch.pc.regset)[:]
    injector.enter("getpid")
    injector.finish()
    injector.reach_pause()
    thread.replace_regset(arch.pc.regset.note, saved)
    thread.set(arch.syscalls.result, -ERESTARTNOINTR)


def _swap_mask_again(injector: Injector, mask: int, waiting_mask: int) -> None:
    """Leave the thread as a call that waited under `waiting_mask` does when it is cut short."""
    thread = injector.thread
    space = thread.process.space
    with space.scratch.borrowed(injector, 8) as address:
        space.memory.write(address, waiting_mask.to_bytes(8, thread.process.arch.byte_order))
        injector.enter("rt_sigsuspend", address, 8)
        ptrace.set_sigmask(thread.tid, mask)
        ptrace.request(ptrace.INTERRUPT, thread.tid)
        injector.finish()
