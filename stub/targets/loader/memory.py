"""Typed reads of a process's memory and of its auxiliary vector, in its own word size."""

import struct
from itertools import takewhile

from stub.targets import TargetError
from stub.targets.api.target import Process

_PATH_MAX = 4096

# Types in the auxiliary vector, which is what the kernel told a program about itself at exec.
AT_PHDR, AT_PHNUM, AT_PAGESZ, AT_BASE, AT_ENTRY, AT_RANDOM, AT_SYSINFO_EHDR = 3, 5, 6, 7, 9, 25, 33


class Memory:
    """A read returns all the bytes that were asked for, or raises TargetError."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.word_size = process.arch.word_size
        self.mask = (1 << 8 * self.word_size) - 1
        self._order = "<" if process.arch.byte_order == "little" else ">"

    def layout(self, fields: str) -> struct.Struct:
        """A packed `struct` format, in which `W` is a word of the process."""
        return struct.Struct(self._order + fields.replace("W", "Q" if self.word_size == 8 else "I"))

    def read(self, address: int, length: int) -> bytes:
        address &= self.mask
        data = self.process.read_memory(address, length) if length else b""
        if len(data) < length:
            raise TargetError(f"cannot read memory at {address + len(data):#x}")
        return data

    def unpack(self, fields: str, address: int) -> tuple[int, ...]:
        layout = self.layout(fields)
        return layout.unpack(self.read(address, layout.size))

    def word(self, address: int, index: int = 0) -> int:
        return self.unpack("W", address + index * self.word_size)[0]

    def string(self, address: int) -> bytes:
        """A C string, cut at the length of the longest path."""
        return self.process.read_memory(address & self.mask, _PATH_MAX).partition(b"\0")[0]

    def tagged_values(self, data: bytes) -> dict[int, int]:
        """Pairs of words up to a zero tag: the auxiliary vector, or a dynamic section."""
        pair = self.layout("WW")
        pairs = pair.iter_unpack(data[: len(data) - len(data) % pair.size])
        return dict(takewhile(lambda entry: entry[0], pairs))


def read_auxv(process: Process) -> dict[int, int]:
    """Values by type. Empty for a process that has lost its address space."""
    return Memory(process).tagged_values(process.auxv())
