"""Functions of the program, run for us by a stopped thread on a stack of our own.

A function returns to a system call instruction, where we stop it. So no trap is planted and no
signal is raised, and each call that the function makes on the way can be looked at first.
"""

import errno
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from signal import strsignal

from stub.targets import futex
from stub.targets.api.requests import ThreadId
from stub.targets.files.process_files import WRITING_FLAGS
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import RemoteSyscalls
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.tracee import BORN, SPAWNS, Call, State, Tracee
from stub.targets.spans import span

_SECONDS_ALLOWED = 10
_STACK_SIZE = 8 << 20
_STACK_ALIGNMENT = 16
# Run control would have to see these happen, and it gets no statuses during a function call.
_FORBIDDEN = {
    **dict.fromkeys(SPAWNS, "start a thread or a process"),
    **dict.fromkeys(("execve", "execveat"), "run another program"),
    **dict.fromkeys(("exit", "exit_group"), "exit"),
    **dict.fromkeys(("tkill", "tgkill"), "raise a signal, as abort does"),
}
# A trial run may make these calls. The others are only pretended.
_HARMLESS = frozenset({
    "brk", "mmap", "mmap2", "mprotect", "mremap", "munmap", "close", "getcwd", "getrandom",
    "stat", "stat64", "fstat", "fstat64", "newfstatat", "fstatat64", "statx", "lstat", "uname",
    "access", "faccessat", "faccessat2", "readlink", "readlinkat", "pread64", "sysinfo",
    "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "sched_getaffinity",
    "rt_sigaction", "rt_sigprocmask", "clock_gettime", "clock_gettime64", "membarrier",
})  # fmt: skip
# These move a file's offset, which the process shares if it opened the file.
_ON_OWN_FILES = frozenset({"read", "readv", "lseek", "_llseek", "getdents64", "fcntl", "fcntl64"})
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}


class FunctionCaller:
    def __init__(self, remote: RemoteSyscalls, memory: procfs.Memory, stack_top: int) -> None:
        self.remote = remote
        self.stack_top = stack_top
        self.read = memory.read
        self._memory = memory
        self._tracee = remote.tracee

    def call(self, function: int, *arguments: int | bytes) -> int:
        registers, abi = self._tracee.registers, self._tracee.arch.syscalls
        final_sp = self._enter(function, arguments, self.remote.instruction())
        deadline = time.monotonic() + _SECONDS_ALLOWED
        while True:
            self._run_to_syscall(deadline)
            call = self._tracee.syscall.entering()
            if registers.sp == final_sp:
                break
            _check_allowed(call)
            self.serve(call, deadline)
        # The kernel has taken the function's result for a call's number, or its first argument.
        result = registers.get(abi.current) if abi.result is abi.number else call.arguments[0]
        self.remote.skip_call()
        return result

    def serve(self, call: Call, deadline: float) -> None:
        """Take the thread from the entry of a system call to its exit."""
        self._run_to_syscall(deadline)

    def pretend(self, result: int = -errno.ENOSYS) -> None:
        self.remote.skip_call()
        self._tracee.set_syscall_result(result)

    def _enter(self, function: int, arguments: tuple[int | bytes, ...], landing: int) -> int:
        """Set up the call. Return where the stack pointer will be when it has returned."""
        registers, arch = self._tracee.registers, self._tracee.arch
        sp, values, linkage = self.stack_top, [], arch.linkage
        for argument in arguments:
            if isinstance(argument, bytes):
                sp -= len(argument) + 1
                self._memory.write(sp, argument + b"\0")
            values.append(sp if isinstance(argument, bytes) else argument)
        for register, value in zip(linkage.arguments, values, strict=False):
            registers.set(register, value)
        stacked = values[len(linkage.arguments) :]
        sp = final_sp = (sp - len(stacked) * arch.word_size) & -_STACK_ALIGNMENT
        if linkage.link:
            registers.set(linkage.link, landing)
        else:
            sp, stacked = sp - arch.word_size, [landing, *stacked]
        words = (value.to_bytes(arch.word_size, arch.byte_order) for value in stacked)
        self._memory.write(sp, b"".join(words))
        if linkage.cleared:
            status, bits = linkage.cleared
            registers.set(status, registers.get(status) & ~bits)
        registers.set(arch.syscalls.current, -1)
        registers.set(arch.sp, sp)
        registers.set_pc(function)
        return final_sp

    def _run_to_syscall(self, deadline: float) -> None:
        tracee, tracer = self._tracee, self.remote.space.tracer
        while True:
            status = tracer.run_to_stop(tracee, ptrace.SYSCALL, deadline=deadline)
            if self.remote.has_faulted(status):
                cause = strsignal(status.value)
                raise CallFailed(f"it crashes at {tracee.registers.pc:#x} ({cause})")
            if time.monotonic() >= deadline:
                raise CallFailed(f"it does not finish within {_SECONDS_ALLOWED} seconds")
            if status.event is ptrace.Event.SYSCALL:
                return


def _check_allowed(call: Call) -> None:
    if call.name in _FORBIDDEN:
        raise CallFailed(f"it tries to {_FORBIDDEN[call.name]}")
    address, operation, _, timeout, *_ = call.arguments
    is_wait = call.name.startswith("futex") and operation & futex.OPERATION in futex.WAITS
    if is_wait and not timeout:  # No thread is running that could end the wait.
        raise CallFailed(
            f"it needs the lock at {address:#x}, which a stopped thread holds. "
            "Let the program run, and try again"
        )


@contextmanager
def calling(injector: Injector, tracee: Tracee) -> Iterator[FunctionCaller]:
    """The caller must have taken every trap, guard and trigger out of the thread's way."""
    if tracee.has_shadow_stack():
        raise CallFailed("it has a shadow stack, which would not let a call of ours return")
    with _other_registers_kept(tracee), injector.borrow(tracee) as remote:
        stack = remote.map_anonymous(0, _STACK_SIZE, mmap.PROT_READ | mmap.PROT_WRITE)
        # At a system call stop, aarch64 hides a register and undoes any write to it.
        remote.reach_event_stop()
        saved = tracee.registers.save_general()
        try:
            yield FunctionCaller(remote, injector.space.memory, stack + _STACK_SIZE)
        finally:
            if not tracee.gone:
                if tracee.state is State.SYSCALL_ENTRY:
                    remote.skip_call()
                remote.reach_event_stop()
                tracee.registers.restore_general(saved)
                remote.unmap(span(stack, _STACK_SIZE))


@contextmanager
def _other_registers_kept(tracee: Tracee) -> Iterator[None]:
    """Keep the floating-point and vector registers, and all else outside the general regset."""
    saved = tracee.registers.save_all()
    del saved[tracee.arch.pc.regset.note]
    try:
        yield
    finally:
        tracee.registers.restore_all(saved)


class _ConfinedCaller(FunctionCaller):
    _opened: tuple[int | None, ...] = ()

    def serve(self, call: Call, deadline: float) -> None:
        name, arguments = call.name, call.arguments
        if name in _FLAGS_ARGUMENT and not arguments[_FLAGS_ARGUMENT[name]] & WRITING_FLAGS:
            super().serve(call, deadline)
            self._opened += (self._tracee.syscall_result(),)
        elif name in _HARMLESS or (name in _ON_OWN_FILES and arguments[0] in self._opened):
            super().serve(call, deadline)
        elif name == "write":
            self.pretend(arguments[2])
        elif name.startswith("futex"):  # glibc aborts if waking a waiter fails.
            self.pretend(0)
        else:
            self.pretend()


@contextmanager
def calling_in_fork(injector: Injector, tracee: Tracee) -> Iterator[FunctionCaller]:
    """Make a trial run in a fork, which may read files and change its own memory, and no more.

    A call that stops half way, at a lock that a stopped thread holds, can be neither finished nor
    undone. A fork meets the same locks in the same state, and there a failure costs nothing.
    """
    with (
        calling(injector, tracee) as original,
        _forked(original.remote) as copy,
        closing(procfs.Memory(copy.tid)) as memory,
    ):
        if memory.denial:
            raise CallFailed(memory.denial)
        remote = injector.remote(copy)
        for region in injector.space.regions():
            if region.shared and region.protection & mmap.PROT_WRITE:
                with suppress(CallFailed):  # A fork does not get every mapping.
                    remote.call("mprotect", region.start, region.end - region.start, mmap.PROT_READ)
        yield _ConfinedCaller(remote, memory, original.stack_top)


@contextmanager
def _forked(remote: RemoteSyscalls) -> Iterator[Tracee]:
    """The child has no exit signal, so the program never hears of it. It dies with trapline."""
    parent, tracer, abi = remote.tracee, remote.space.tracer, remote.space.arch.syscalls
    remote.begin("clone", *(0,) * 5)
    if tracer.run_to_stop(parent, ptrace.SYSCALL).event is not ptrace.Event.CLONE:
        reason = os.strerror(-parent.registers.get(abi.result, signed=True))
        raise CallFailed(f"the process cannot fork for a trial run: {reason}")
    pid = ptrace.event_message(parent.tid)
    copy = Tracee(ThreadId(pid, pid), parent.arch, parent.read, attached=False, plan=BORN)
    tracer.add(copy)
    try:
        remote.run_until(ptrace.Event.SYSCALL)
        pid_inside = parent.registers.get(abi.result)
        tracer.take_stop(copy)
        copy.set_options()
        with suppress(ptrace.PtraceFailed):  # A filter that is suspended must stay so.
            copy.set_options(ptrace.SUSPEND_SECCOMP)
        yield copy
    finally:
        tracer.discard(copy)
        if not parent.gone:
            remote.call("wait4", pid_inside, 0, ptrace.WALL, 0)
