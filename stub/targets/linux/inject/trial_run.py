"""Functions tried out in a fork of the process, which is then thrown away.

A call that stops half way, at a lock that a stopped thread holds, can be neither finished nor
undone. With every other thread stopped, a fork meets the same locks in the same state, and there
a failure costs nothing. The fork may read files and change its own memory. Its other system calls
are not made.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from stub.targets.api.requests import ThreadId
from stub.targets.linux.inject.functions import FunctionCaller, calling
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import CallFailed, RemoteSyscalls
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.kernel.memory import Memory
from stub.targets.linux.kernel.status import Event
from stub.targets.linux.tracee import BORN, Call, Tracee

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
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _ConfinedCaller(FunctionCaller):
    def __init__(self, remote: RemoteSyscalls, memory: Memory, stack_top: int) -> None:
        super().__init__(remote, memory, stack_top)
        self._opened: set[int | None] = set()

    def serve(self, call: Call, deadline: float) -> None:
        name, arguments = call.name, call.arguments
        if name in _FLAGS_ARGUMENT and not arguments[_FLAGS_ARGUMENT[name]] & _WRITING:
            super().serve(call, deadline)
            self._opened.add(self._tracee.syscall_result())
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
    with (
        calling(injector, tracee) as original,
        _forked(original.remote) as copy,
        closing(Memory(copy.tid)) as memory,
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
    remote.enter(abi.numbers["clone"], (0,) * 5)
    if tracer.run_to_stop(parent, ptrace.SYSCALL).event is not Event.CLONE:
        reason = os.strerror(-parent.registers.get(abi.result, signed=True))
        raise CallFailed(f"the process cannot fork for a trial run: {reason}")
    pid = ptrace.event_message(parent.tid)
    copy = Tracee(ThreadId(pid, pid), parent.arch, parent.read, attached=False, plan=BORN)
    tracer.add(copy)
    try:
        remote.run_until(Event.SYSCALL)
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
