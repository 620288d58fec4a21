"""Lends the threads of one address space for our system calls, and gives them back unchanged."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from mmap import PROT_EXEC

from stub.targets import TargetError
from stub.targets.linux.inject.remote import CallFailed, RemoteSyscalls, Scratch
from stub.targets.linux.inject.seccomp import Seccomp
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.tracee import AddressSpace, State, Tracee

_SEARCHED_FOR_SYSCALL = 1 << 22


def can_inject(tracee: Tracee) -> bool:
    """Whether the thread can make a call for us with no side effect at all.

    If a call of its own has been cut short, the kernel holds state for it that ours would destroy:
    whether a handler makes it fail with EINTR, and the signal mask that it waited under.
    """
    if not tracee.state.is_stopped or tracee.state is State.SYSCALL_EVENT:
        return False
    return not tracee.was_cut_short()


class Injector:
    def __init__(self, space: AddressSpace) -> None:
        self.space = space
        self.scratch = Scratch()
        self.seccomp = Seccomp()
        self._instruction = 0

    def injectable_thread(self) -> Tracee | None:
        return next(filter(can_inject, self._available()), None)

    def any_thread(self) -> Tracee | None:
        """Return a thread for a call that must be made, even if that has side effects."""
        return self.injectable_thread() or next(self._available(), None)

    def _available(self) -> Iterator[Tracee]:
        # Our call would wipe out what the kernel can tell of a stop that has yet to be handled.
        unhandled = self.space.tracer.with_statuses()
        for tracee in self.space.threads:
            if tracee.state.is_stopped and not (tracee.in_vfork or tracee in unhandled):
                yield tracee

    def remote(self, tracee: Tracee) -> RemoteSyscalls:
        """Drive a thread with nothing saved. Restoring it, if need be, is up to the caller."""
        return RemoteSyscalls(self.space, tracee, self._find_instruction)

    @contextmanager
    def borrow(self, tracee: Tracee, to_undo: bool = False) -> Iterator[RemoteSyscalls]:
        """`to_undo` goes ahead despite a seccomp filter, since our change must not stay in."""
        with self.seccomp.suspended(tracee) as safe:
            if not (safe or to_undo):
                raise CallFailed("the program's seccomp filter might kill it for a call of ours")
            with _restoring(self.remote(tracee)) as remote:
                yield remote

    def put_off_syscall(self, tracee: Tracee) -> None:
        """Take a thread that is entering a call back to just before it.

        gdb can save and restore that state, as it does around a function call. It cannot do so at
        the entry, where the call would be lost.
        """
        remote, call = self.remote(tracee), tracee.syscall.current
        saved = tracee.registers.save_general()
        with self.seccomp.suspended(tracee) as safe:
            if not safe:
                return
            remote.skip_call()
        remote.reach_event_stop()
        tracee.registers.restore_general(saved)
        tracee.syscall.rewind(call.number, call.arguments)

    @contextmanager
    def memory_file(self, remote: RemoteSyscalls, name: bytes) -> Iterator[int]:
        """Open a new, empty memfd in the process for a while, and yield its descriptor there."""
        with self.scratch.borrowed(remote, len(name) + 1) as text:
            self.space.memory.write(text, name + b"\0")
            file = remote.call("memfd_create", text, os.MFD_CLOEXEC)
        try:
            yield file
        finally:
            remote.call("close", file)

    def unmap(self, take: Callable[[], list[range]]) -> None:
        """Unmap memory of ours. `take` hands it over, and is called only if a thread is at hand."""
        if tracee := self.any_thread():
            with suppress(CallFailed), self.borrow(tracee) as remote:
                for addresses in take():
                    remote.unmap(addresses)

    def unmap_scratch(self) -> None:
        if self.scratch.free:
            self.unmap(self.scratch.give_up_free)

    def _find_instruction(self, tracee: Tracee) -> int:
        """Return the address of a system call instruction, so that we need write no code."""
        if not self._can_run(tracee, self._instruction):
            found = next((each for each in self._search() if self._can_run(tracee, each)), None)
            if found is None:
                raise TargetError("the process has no system call instruction to borrow")
            self._instruction = found
        return self._instruction

    def _can_run(self, tracee: Tracee, address: int) -> bool:
        code = self.space.arch.syscalls.instructions[0]
        guarded = any(guard.start <= address < guard.end for guard in self.space.closed_guards)
        triggered = any(trigger.address == address for trigger in tracee.triggers.armed)
        return not (guarded or triggered) and self.space.memory.read(address, len(code)) == code

    def _search(self) -> Iterator[int]:
        space = self.space
        code = (region for region in space.regions() if region.protection & PROT_EXEC)
        for region in sorted(code, key=lambda region: region.path != b"[vdso]"):
            size = min(region.end - region.start, _SEARCHED_FOR_SYSCALL)
            offset = space.memory.read(region.start, size).find(space.arch.syscalls.instructions[0])
            if offset >= 0:
                yield region.start + offset


@contextmanager
def _restoring(remote: RemoteSyscalls) -> Iterator[RemoteSyscalls]:
    """Block every signal, and afterwards restore the mask, the registers and the thread's call."""
    tracee, original = remote.tracee, remote.own_call
    if tracee.state is State.SYSCALL_EVENT:
        remote.run_until(ptrace.Event.SYSCALL)
    cut_short = tracee.was_cut_short()
    if cut_short and tracee.state is State.SYSCALL_EXIT:
        remote.reach_event_stop()
    saved, mask = tracee.registers.save_general(), ptrace.get_sigmask(tracee.tid)
    ptrace.set_sigmask(tracee.tid, siginfo.EVERY_SIGNAL)
    try:
        yield remote
    finally:
        if tracee.gone:
            raise ptrace.ThreadGone(tracee.tid)
        if call := remote.own_call:
            remote.enter(call.number, call.arguments)
        elif cut_short and tracee.state is State.SYSCALL_EXIT:
            remote.reach_event_stop()
        ptrace.set_sigmask(tracee.tid, mask)
        tracee.registers.restore_general(saved)
        if cut_short:
            tracee.syscall.require_reentry()
        if call and original:
            for index, register in enumerate(tracee.arch.syscalls.arguments):
                if call.arguments[index] != original.arguments[index]:
                    tracee.registers.set(register, call.arguments[index])
