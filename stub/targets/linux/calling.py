"""Functions of the program, run by a stopped thread on our behalf and on a stack of ours.

A function returns to a system call instruction, where we stop it. So no trap is planted and no
signal is raised, and each call that it makes on the way can be looked at first.
"""

import errno
import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from signal import SIGSTOP, strsignal

from stub.targets import futex
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.injection import CallFailed, Injector, injecting
from stub.targets.linux.memory import Memory
from stub.targets.linux.outbox import Signal
from stub.targets.linux.scratch import map_anonymous
from stub.targets.linux.status import Event
from stub.targets.linux.thread import Call, LinuxThread, Place, name_call

TIME_LIMIT = 10  # seconds
_STACK_SIZE = 8 << 20
_STACK_ALIGNMENT = 16
# Run control must see these happen, and it is not looking.
_FORBIDDEN = {
    **dict.fromkeys(("clone", "clone3", "fork", "vfork"), "start a thread or a process"),
    **dict.fromkeys(("execve", "execveat"), "run another program"),
    **dict.fromkeys(("exit", "exit_group"), "exit"),
    **dict.fromkeys(("tkill", "tgkill"), "raise a signal, as abort does"),
}


class FunctionCaller:
    def __init__(self, injector: Injector, memory: Memory, stack_top: int) -> None:
        self.injector = injector
        self.stack_top = stack_top
        self.read = memory.read
        self._memory = memory
        self._thread = injector.thread
        self._arch = injector.thread.process.arch

    def call(self, function: int, *arguments: int | bytes) -> int:
        thread, abi = self._thread, self._arch.syscalls
        landing = thread.process.space.syscall_instruction()
        final_sp = self._enter(function, arguments, landing)
        deadline = time.monotonic() + TIME_LIMIT
        while True:
            self._run_to_call(deadline)
            call = name_call(self._arch, ptrace.entered_call(thread.tid))
            if thread.get(self._arch.sp) == final_sp:
                break
            self._vet(call)
            self.serve(call, deadline)
        # The kernel has taken the function's result for a call's number, or its first argument.
        result = thread.get(abi.current) if abi.result is abi.number else call.arguments[0]
        self.injector.skip_call()
        return result

    def serve(self, call: Call, deadline: float) -> None:
        """Take the thread from the entry of a system call to its exit."""
        self._run_to_call(deadline)

    def pretend(self, result: int = -errno.ENOSYS) -> None:
        self.injector.skip_call()
        self._thread.set(self._arch.syscalls.result, result)

    def _enter(self, function: int, arguments: tuple[int | bytes, ...], landing: int) -> int:
        """Set up the call. Return where the stack pointer will be when it has returned."""
        thread, arch, linkage = self._thread, self._arch, self._arch.linkage
        sp, values = self.stack_top, []
        for argument in arguments:
            if isinstance(argument, bytes):
                sp -= len(argument) + 1
                self._memory.write(sp, argument + b"\0")
            values.append(sp if isinstance(argument, bytes) else argument)
        for register, value in zip(linkage.arguments, values, strict=False):
            thread.set(register, value)
        stacked = values[len(linkage.arguments) :]
        sp = final_sp = (sp - len(stacked) * arch.word_size) & -_STACK_ALIGNMENT
        if linkage.link:
            thread.set(linkage.link, landing)
        else:
            sp, stacked = sp - arch.word_size, [landing, *stacked]
        words = (value.to_bytes(arch.word_size, arch.byte_order) for value in stacked)
        self._memory.write(sp, b"".join(words))
        if linkage.cleared:
            status, bits = linkage.cleared
            thread.set(status, thread.get(status) & ~bits)
        thread.set(arch.syscalls.current, -1)
        thread.set(arch.sp, sp)
        thread.set(arch.pc, function)
        return final_sp

    def _vet(self, call: Call) -> None:
        if call.name in _FORBIDDEN:
            raise CallFailed(f"it tries to {_FORBIDDEN[call.name]}")
        address, operation, _, timeout, *_ = call.arguments
        is_wait = call.name.startswith("futex") and operation & futex.OPERATION in futex.WAITS
        if is_wait and not timeout:  # nobody is running who could end it
            raise CallFailed(
                f"it needs the lock at {address:#x}, which a stopped thread holds. "
                "Let the program run, and try again"
            )

    def _run_to_call(self, deadline: float) -> None:
        thread, tracer = self._thread, self._thread.process.space.tracer
        while True:
            tracer.run(thread, ptrace.SYSCALL)
            while thread.running and tracer.collect_until(deadline):
                pass
            late = thread.running
            if late:
                ptrace.request(ptrace.INTERRUPT, thread.tid)
            status = tracer.take_status(thread)
            if status.event is Event.SIGNAL:
                self._on_signal(status.value)
            if late:
                raise CallFailed(f"it does not finish within {TIME_LIMIT} seconds")
            if status.event is Event.SYSCALL:
                return

    def _on_signal(self, number: int) -> None:
        info = ptrace.get_siginfo(self._thread.tid)
        if number == SIGSTOP:  # the one that cannot be blocked
            self._thread.outbox.append(Signal(SIGSTOP, info))
        elif siginfo.is_fault(info):
            raise CallFailed(f"it crashes at {self._thread.pc:#x} ({strsignal(number)})")


@contextmanager
def calling(thread: LinuxThread) -> Iterator[FunctionCaller]:
    """The caller must have taken every trap, guard and trigger out of the thread's way."""
    general = thread.process.arch.pc.regset
    with _other_registers_kept(thread), injecting(thread) as injector:
        stack = map_anonymous(injector, 0, _STACK_SIZE, mmap.PROT_READ | mmap.PROT_WRITE)
        # At a system call stop, aarch64 hides a register and undoes any write to it.
        injector.reach_pause()
        saved = thread.regset(*general)[:]
        try:
            yield FunctionCaller(injector, thread.process.space.memory, stack + _STACK_SIZE)
        finally:
            if not thread.gone:
                if thread.place is Place.ENTRY:
                    injector.skip_call()
                injector.reach_pause()
                thread.replace_regset(general.note, saved)
                injector.call("munmap", stack, _STACK_SIZE)


@contextmanager
def _other_registers_kept(thread: LinuxThread) -> Iterator[None]:
    """Floating-point and vector registers, and whatever else is not in the general set."""
    arch, saved = thread.process.arch, {}
    thread.release_registers()
    for note in dict.fromkeys(register.regset.note for register in arch.register_file.registers):
        if note != arch.pc.regset.note:
            with suppress(ptrace.PtraceFailed):  # the thread has never used them
                saved[note] = ptrace.get_regset(thread.tid, note)
    try:
        yield
    finally:
        for note, block in saved.items():
            if ptrace.get_regset(thread.tid, note) != block:
                ptrace.set_regset(thread.tid, note, block)
