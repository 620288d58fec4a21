"""Memory of our own inside a process, for the arguments of calls that it makes for us."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from stub.targets.linux.injection import Injector

_SMALLEST = 1 << 16
# Far from where the kernel puts the program's own mappings, so that those do not move.
_HINTS = {4: 0x3000_0000, 8: 0x20_0000_0000}


def map_file(injector: Injector, hint: int, size: int, rights: int, flags: int, file: int) -> int:
    name = "mmap2" if "mmap2" in injector.thread.process.arch.syscalls.numbers else "mmap"
    return injector.call(name, hint, size, rights, flags, file, 0)


def map_anonymous(injector: Injector, hint: int, size: int, rights: int, flags: int = 0) -> int:
    return map_file(injector, hint, size, rights, flags | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)


@contextmanager
def memory_file(injector: Injector, name: bytes) -> Iterator[int]:
    """The process's descriptor for a new, empty memfd."""
    space = injector.thread.process.space
    with space.scratch.borrowed(injector, len(name) + 1) as text:
        space.memory.write(text, name + b"\0")
        file = injector.call("memfd_create", text, os.MFD_CLOEXEC)
    try:
        yield file
    finally:
        injector.call("close", file)


class Scratch:
    """Blocks are kept for reuse, because a thread cannot make calls for us at every stop."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}
        self._free: list[int] = []

    def take(self, injector: Injector, size: int) -> int:
        for address in self._free:
            if self.sizes[address] >= size:
                self._free.remove(address)
                return address
        size = max(_SMALLEST, 1 << (size - 1).bit_length())
        hint = _HINTS[injector.thread.process.arch.word_size] + sum(self.sizes.values())
        address = map_anonymous(injector, hint, size, mmap.PROT_READ | mmap.PROT_WRITE)
        self.sizes[address] = size
        injector.call("madvise", address, size, mmap.MADV_DONTFORK)
        return address

    def give_back(self, address: int) -> None:
        self._free.append(address)

    @contextmanager
    def borrowed(self, injector: Injector, size: int) -> Iterator[int]:
        address = self.take(injector, size)
        try:
            yield address
        finally:
            self.give_back(address)

    @property
    def has_free_blocks(self) -> bool:
        return bool(self._free)

    def unmap_free_blocks(self, injector: Injector) -> None:
        while self._free:
            address = self._free.pop()
            injector.call("munmap", address, self.sizes.pop(address))
