"""Which threads are in the middle of malloc, whose half-made changes are not damage.

An arena's lock tells part of it. But a program with one thread takes no lock, and neither do the
caches and mapped blocks, so the place where each thread stands is needed too.
"""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from mmap import PROT_EXEC

from stub.targets import TargetError
from stub.targets.api.target import Thread
from stub.targets.heap.arenas import Arena
from stub.targets.heap.layout import HeapMemory
from stub.targets.heap.library import Libc
from stub.targets.loader.memory import AT_SYSINFO_EHDR
from stub.targets.spans import holding, span

_ENTRIES = ("malloc", "free", "calloc", "realloc", "memalign", "posix_memalign", "malloc_trim")
# These names are added so that the first and last functions of malloc's object file are known.
_OTHERS = ("malloc_info", "mallopt", "__default_morecore", "__glibc_morecore", "unlink_chunk")
_PRIVATE = ("unlink_chunk.constprop.0", "unlink_chunk.isra.0", "malloc_printerr", "_int_malloc")
_SYSTEM_CALLS = ("brk", "sbrk", "mmap", "mmap64", "munmap", "mremap", "mprotect", "madvise")
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)
_SEARCHED_STACK = 1 << 16
# The greatest distance from a handler's return address to the interrupted PC in a signal frame.
_SIGNAL_FRAME_REACH = 768
_TRAMPOLINE_SIZE = 9


class Activity:
    """Everything is worked out on first use, because a sound heap needs none of it."""

    def __init__(self, memory: HeapMemory, libc: Libc, threads: Sequence[Thread]) -> None:
        self._memory = memory
        self._libc = libc
        self._threads = threads

    @property
    def is_known(self) -> bool:
        """False for a stripped static program, in which nothing says where malloc's code is."""
        return bool(self._code)

    @cached_property
    def inside(self) -> list[Thread]:
        """The threads that are in malloc and will go on. One that has crashed there will not."""
        return [t for t in self._threads if self._is_inside(t) and not _has_crashed(t)]

    def is_changing(self, arena: Arena) -> bool:
        if len(self._threads) == 1 and self.is_known:
            return bool(self.inside)
        return arena.locked and not any(map(self._has_died_in_malloc, self._threads))

    @cached_property
    def abort_message(self) -> str | None:
        """What glibc printed when one of its own checks ended the program."""
        variable = self._libc.address("__abort_msg")
        if record := variable and self._memory.peek(variable):
            return os.fsdecode(self._memory.available(record + 4, 256).partition(b"\0")[0]).strip()
        return None

    def _has_died_in_malloc(self, thread: Thread) -> bool:
        return _has_crashed(thread) and bool(self.abort_message or self._is_inside(thread))

    @cached_property
    def _entries(self) -> set[int]:
        return {symbol.address for symbol in self._libc.symbols(_ENTRIES).values()}

    @cached_property
    def _code(self) -> list[range]:
        """malloc's object file, and the functions that it calls with the heap half changed."""
        libc = self._libc
        own = libc.symbols(_ENTRIES + _OTHERS + _PRIVATE).values()
        if not own:
            return []
        start, end = min(s.address for s in own), max(s.address + s.size for s in own)
        if libc.exports:  # its static functions lie between the exports of its neighbours
            exported = list(libc.exports)
            start = max((s.address + s.size for s in exported if s.address < start), default=start)
            end = min((s.address for s in exported if s.address >= end), default=end)
        calls = libc.symbols(_SYSTEM_CALLS + tuple(f"__{name}" for name in _SYSTEM_CALLS))
        return [range(start, end), *(span(*symbol) for symbol in calls.values())]

    def _in_code(self, address: int) -> bool:
        return any(address in code for code in self._code)

    def _is_inside(self, thread: Thread) -> bool:
        memory, arch = self._memory, thread.process.arch
        pc, sp = thread.get(arch.pc), thread.get(arch.sp)
        links = [thread.get(arch.linkage.link)] if arch.linkage.link else []
        stack = memory.words(sp, _SEARCHED_STACK).tolist()
        if self._in_code(pc) and pc not in self._entries:
            return True
        # It may be in a leaf function that malloc called. i386's vDSO pushes three words first.
        region = holding(memory.regions, pc)
        in_vdso = region and region.start == memory.auxv.get(AT_SYSINFO_EHDR)
        callers = links or stack[: 4 if in_vdso else 1]
        if (in_vdso or region in self._libc.regions) and any(map(self._in_code, callers)):
            return True
        # A signal frame may hold an address in malloc, after the handler's return address.
        words, reach = links + stack, _SIGNAL_FRAME_REACH // memory.word_size
        places = (index for index, word in enumerate(words) if self._in_code(word))
        return any(any(map(self._is_trampoline, words[:index][-reach:])) for index in places)

    def _is_trampoline(self, address: int) -> bool:
        """Whether a return to this address makes a system call at once, as sigreturn's does."""
        memory = self._memory
        region = holding(memory.regions, address)
        if not region or not region.protection & PROT_EXEC:
            return False
        code = memory.available(address, _TRAMPOLINE_SIZE)[4:]
        return any(call in code for call in memory.process.arch.syscalls.instructions)


def _has_crashed(thread: Thread) -> bool:
    with suppress(TargetError):
        number = int.from_bytes(thread.read_siginfo()[:4], thread.process.arch.byte_order)
        return number in _FATAL_SIGNALS
    return False
