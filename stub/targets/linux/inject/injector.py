"""Lends the threads of one address space for our system calls, and gives them back unchanged."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from mmap import PROT_EXEC
from signal import SIGSYS

from stub.diagnostics import notify
from stub.targets.linux.inject.confinement import CallFailed, Confinement, check_call
from stub.targets.linux.inject.remote import RemoteSyscalls, Scratch
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.tracee import AddressSpace, Call, State, Tracee
from stub.targets.spans import common, span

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
        self.confinement = Confinement()
        # For each kind of system call instruction, this has the address of one.
        self._instructions: dict[bytes, int] = {}
        # If an error cuts an unmapping short, the clean-up finds the rest here.
        self._unmapping: list[range] = []

    def inherit(self, parent: "Injector", pc: int) -> None:
        """A child whose memory we cannot search can still use the instruction that forked it."""
        code = self.space.arch.syscalls.instructions[0]
        if parent.space.memory.read(pc - len(code), len(code)) == code:
            self._instructions[code] = pc - len(code)

    def injectable_thread(self) -> Tracee | None:
        return self._least_confined(self.injectable_threads())

    def injectable_threads(self) -> Iterator[Tracee]:
        return filter(can_inject, self._available())

    def any_thread(self) -> Tracee | None:
        """Return a thread for a call that must be made, even if that has side effects."""
        best = self.injectable_thread()
        if best and self.confinement.allows_calls(best):
            return best
        return self._least_confined(self._available())

    def _least_confined(self, tracees: Iterable[Tracee]) -> Tracee | None:
        """If none may make calls, return one all the same. Borrowing it then gives the reason."""
        tracee = None
        for tracee in tracees:
            if self.confinement.allows_calls(tracee):
                break
        return tracee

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
    def borrow(self, tracee: Tracee) -> Iterator[RemoteSyscalls]:
        with self.confinement.lifted(tracee):
            remote = self.remote(tracee)
            remote.instruction()
            if remote.own_call:
                check_call("getpid", ())
            with _restoring(remote):
                yield remote

    def put_off_syscall(self, tracee: Tracee) -> bool:
        """Take a thread that is entering a call back to just before it, if that is safe.

        gdb can save and restore that state, as it does around a function call. It cannot do so at
        the entry, where the call would be lost.
        """
        remote, call = self.remote(tracee), tracee.syscall.current
        saved = tracee.registers.save_general()
        try:
            check_call("getpid", ())
            with self.confinement.lifted(tracee):
                remote.skip_call()
        except CallFailed:
            return False
        remote.reach_event_stop()
        tracee.registers.restore_general(saved)
        tracee.syscall.rewind(call)
        tracee.syscall.end_extra_call()
        return True

    def enter_covered_call(self, tracee: Tracee) -> None:
        """Take a thread into the call that is under the trap at its PC, or raise CallFailed."""
        registers, ahead = tracee.registers, tracee.code_ahead()
        code = next(filter(ahead.startswith, tracee.arch.syscalls.instructions))
        if ptrace.get_dispatch(tracee.tid).mode:
            raise CallFailed("the program uses syscall user dispatch")
        after = registers.pc + len(code)
        registers.set_pc(self._find_instruction(tracee, code))
        self._run_to_entry(tracee, after)

    def enter_extra_call(self, tracee: Tracee, call: Call) -> None:
        """Take a thread that has just left a call into another, which ends at the same place."""
        saved = tracee.registers.save_general()
        tracee.syscall.aim(self.remote(tracee).instruction(), call)
        tracee.syscall.begin_extra_call(saved)
        self._run_to_entry(tracee, call.pc)

    def _run_to_entry(self, tracee: Tracee, returns_to: int) -> None:
        """The thread stands at a borrowed instruction, which nothing else is to see."""
        arch, mask = tracee.arch, ptrace.get_sigmask(tracee.tid)
        ptrace.set_sigmask(tracee.tid, mask | siginfo.ASYNCHRONOUS)
        self.remote(tracee).run_until(ptrace.Event.SYSCALL)
        ptrace.set_sigmask(tracee.tid, mask)
        tracee.registers.write_through(arch.pc, returns_to.to_bytes(arch.pc.size, arch.byte_order))

    @contextmanager
    def small_buffer(self, tracee: Tracee, size: int) -> Iterator[tuple[RemoteSyscalls, int]]:
        """Borrow a thread, and a few bytes under its stack pointer, so that nothing is mapped."""
        memory, below = self.space.memory, span(tracee.registers.sp - size, size)
        saved = memory.read(below.start, size)
        guarded = any(common(below, range(g.start, g.end)) for g in self.space.closed_guards)
        with self.borrow(tracee) as remote:
            if guarded or len(saved) < size:
                with self.scratch.borrowed(remote, size) as address:
                    yield remote, address
                return
            try:
                yield remote, below.start
            finally:
                if not tracee.gone:
                    memory.write(below.start, saved)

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
        """Unmap memory of ours. `take` hands it over, and is called only if a thread is at hand.

        What has to stay is unused and does no harm, so the user is only told of it.
        """
        if tracee := self.any_thread():
            left = self._unmapping
            left += take()
            try:
                with self.borrow(tracee) as remote:
                    while left:
                        remote.unmap(left[-1])
                        left.pop()
            except CallFailed as error:
                places = ", ".join(f"{len(each)} bytes at {each.start:#x}" for each in left)
                notify(f"unused memory of ours stays in process {tracee.pid} ({places}): {error}")
                left.clear()

    def unmap_scratch(self) -> None:
        if self.scratch.free or self._unmapping:
            self.unmap(self.scratch.give_up_free)

    def _find_instruction(self, tracee: Tracee, code: bytes) -> int:
        """Return the address of a system call instruction, so that we need write no code."""
        known = self._instructions.get(code, 0)
        if not ((known and self.space.memory.denial) or self._can_run(tracee, known, code)):
            usable = (each for each in self._search(code) if self._can_run(tracee, each, code))
            if (found := next(usable, None)) is None:
                raise CallFailed("the process has no system call instruction to borrow")
            self._instructions[code] = found
        return self._instructions[code]

    def _can_run(self, tracee: Tracee, address: int, code: bytes) -> bool:
        guarded = any(guard.start <= address < guard.end for guard in self.space.closed_guards)
        triggered = any(trigger.address == address for trigger in tracee.triggers.armed)
        return not (guarded or triggered) and self.space.memory.read(address, len(code)) == code

    def _search(self, code: bytes) -> Iterator[int]:
        space = self.space
        regions = () if space.memory.denial else space.regions()
        executable = (region for region in regions if region.protection & PROT_EXEC)
        for region in sorted(executable, key=lambda region: region.path != b"[vdso]"):
            size = min(region.end - region.start, _SEARCHED_FOR_SYSCALL)
            if (offset := space.memory.read(region.start, size).find(code)) >= 0:
                yield region.start + offset


@contextmanager
def _restoring(remote: RemoteSyscalls) -> Iterator[None]:
    """Block the signals, and afterwards restore the mask, the registers and the thread's call."""
    tracee, original = remote.tracee, remote.own_call
    if tracee.state is State.SYSCALL_EVENT:
        remote.run_until(ptrace.Event.SYSCALL)
    cut_short = tracee.was_cut_short()
    if cut_short and tracee.state is State.SYSCALL_EXIT:
        remote.reach_event_stop()
    saved, mask = tracee.registers.save_general(), ptrace.get_sigmask(tracee.tid)
    if tracee.state is not State.SYSCALL_ENTRY:
        tracee.rseq.owe_abort()
    # Should a call raise SIGSYS after all, blocking that would cost the program its handler.
    ptrace.set_sigmask(tracee.tid, mask | siginfo.EVERY_SIGNAL & ~siginfo.bit(SIGSYS))
    try:
        yield
    finally:
        if tracee.gone:
            raise ptrace.ThreadGone(tracee.tid)
        if call := remote.own_call:
            remote.enter(call)
        elif cut_short and tracee.state is State.SYSCALL_EXIT:
            remote.reach_event_stop()
        ptrace.set_sigmask(tracee.tid, mask)
        tracee.registers.restore_general(saved)
        if cut_short:
            tracee.syscall.require_reentry()
        if call and original and call is not original:
            _keep_replaced_arguments(tracee, original, call)


def _keep_replaced_arguments(tracee: Tracee, original: Call, call: Call) -> None:
    for index, register in enumerate(tracee.arch.syscalls.arguments):
        if call.arguments[index] != original.arguments[index]:
            tracee.registers.set(register, call.arguments[index])
