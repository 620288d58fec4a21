"""Functions tried out in a fork of the process, which is then thrown away.

A call that stops half way, at a lock that a stopped thread holds, can be neither finished nor
undone. With every other thread stopped, a fork meets the same locks in the same state, and
there it costs nothing. The fork may read files and change its own memory. Its other system
calls are not made.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from signal import SIGKILL

from stub.targets.linux import ptrace
from stub.targets.linux.calling import FunctionCaller, calling
from stub.targets.linux.injection import CallFailed, Injector
from stub.targets.linux.memory import Memory
from stub.targets.linux.status import Event
from stub.targets.linux.thread import Call, LinuxThread

_WALL = 0x40000000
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


class _Understudy(FunctionCaller):
    def __init__(self, injector: Injector, memory: Memory, stack_top: int) -> None:
        super().__init__(injector, memory, stack_top)
        self._opened: set[int] = set()

    def serve(self, call: Call, deadline: float) -> None:
        name, arguments = call.name, call.arguments
        if name in _FLAGS_ARGUMENT and not arguments[_FLAGS_ARGUMENT[name]] & _WRITING:
            super().serve(call, deadline)
            self._opened.add(self._thread.get(self._arch.syscalls.result, signed=True))
        elif name in _HARMLESS or (name in _ON_OWN_FILES and arguments[0] in self._opened):
            super().serve(call, deadline)
        elif name == "write":
            self.pretend(arguments[2])
        elif name.startswith("futex"):  # glibc aborts if waking fails
            self.pretend(0)
        else:
            self.pretend()


@contextmanager
def rehearsing(thread: LinuxThread) -> Iterator[FunctionCaller]:
    with (
        calling(thread) as original,
        _forked(original.injector) as copy,
        closing(Memory(copy.tid)) as memory,
    ):
        injector = Injector(copy)
        for region in thread.process.space.regions():
            if region.shared and region.protection & mmap.PROT_WRITE:
                with suppress(CallFailed):  # a fork does not get every mapping
                    size = region.end - region.start
                    injector.call("mprotect", region.start, size, mmap.PROT_READ)
        yield _Understudy(injector, memory, original.stack_top)


@contextmanager
def _forked(injector: Injector) -> Iterator[LinuxThread]:
    """With no exit signal, so that the program never hears of this child."""
    thread, abi = injector.thread, injector.thread.process.arch.syscalls
    tracer = thread.process.space.tracer
    injector.enter(abi.numbers["clone"], (0,) * 5)
    if tracer.run_and_wait(thread, ptrace.SYSCALL).event is not Event.CLONE:
        reason = os.strerror(-thread.get(abi.result, signed=True))
        raise CallFailed(f"the process cannot fork for a trial run: {reason}")
    copy = LinuxThread(thread.process, ptrace.event_message(thread.tid))
    tracer.add(copy)
    try:
        injector.run_until(Event.SYSCALL)
        pid_inside = thread.get(abi.result)
        tracer.take_status(copy)
        _tie_to_us(copy)
        yield copy
    finally:
        _kill(copy)
        if not thread.gone:
            injector.call("wait4", pid_inside, 0, _WALL, 0)


def _tie_to_us(copy: LinuxThread) -> None:
    """It must not outlive trapline. A seccomp filter that is suspended must stay so."""
    options = ptrace.FOLLOW_EVERYTHING | ptrace.KILL_ON_EXIT
    ptrace.request(ptrace.SETOPTIONS, copy.tid, 0, options)
    with suppress(ptrace.PtraceFailed):
        ptrace.request(ptrace.SETOPTIONS, copy.tid, 0, options | ptrace.SUSPEND_SECCOMP)


def _kill(copy: LinuxThread) -> None:
    tracer = copy.process.space.tracer
    if copy.tid in tracer.threads:
        os.kill(copy.tid, SIGKILL)
    while copy.tid in tracer.threads:
        tracer.wait_for_any()
    others = [entry for entry in tracer.unhandled if entry[0] is not copy]
    tracer.unhandled.clear()
    tracer.unhandled.extend(others)
