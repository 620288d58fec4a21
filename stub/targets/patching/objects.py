"""The functions that an ELF file defines, exported or not."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import File, Process
from stub.targets.arch import Architecture
from stub.targets.elf import BadElf, read_part
from stub.targets.elf.headers import ET_DYN, PT_LOAD, read_header, read_segments
from stub.targets.elf.sections import STT_FUNC, STT_GNU_IFUNC, Sections
from stub.targets.spans import span

# What compilers call the pieces and the specialised copies that they make of a function.
_PART = re.compile(rb"(?:\.(?:cold|part|isra|constprop)(?:\.\d+)?)*\0")


class Function(NamedTuple):
    name: str
    path: str
    body: range
    # Pieces and copies of it, by name, that are entered without passing its first instruction.
    parts: tuple[tuple[str, range], ...] = ()
    # Whether it is an ifunc resolver, which only chooses the real function at load time.
    is_resolver: bool = False

    @property
    def extents(self) -> tuple[range, ...]:
        return (self.body, *(extent for _, extent in self.parts))

    def moved(self, bias: int) -> "Function":
        parts = tuple((name, span(part.start + bias, len(part))) for name, part in self.parts)
        return self._replace(body=span(self.body.start + bias, len(self.body)), parts=parts)


class ObjectFile:
    def __init__(self, path: bytes, file: File) -> None:
        self.path = os.fsdecode(path)
        self._read = file.read
        self._header = read_header(file.read)

    def check_loadable(self, arch: Architecture) -> None:
        header = self._header
        if (header.machine, header.word_size) != (arch.linkage.machine, arch.word_size):
            raise TargetError(
                f"{self.path} is for another CPU ({header.cpu}, {8 * header.word_size}-bit): "
                f"the process is {arch.gdb_name}"
            )
        if header.type != ET_DYN:
            raise TargetError(f"{self.path} is not a shared library: build it with -shared -fPIC")

    def constant_segments(self) -> list[tuple[int, bytes]]:
        """The address and bytes of each segment that loading does not change, before relocation."""
        return [
            (segment.start, read_part(self._read, segment.offset, segment.file_size))
            for segment in read_segments(self._read, self._header)
            if segment.type == PT_LOAD and not segment.protection & PROT_WRITE
        ]

    def functions(self, names: Collection[str]) -> list[Function]:
        """Each definition of the names, once, with the file's own addresses."""
        found = {(each.name, each.body.start): each for each in self._symbols(names)}.values()
        return [
            each._replace(
                parts=tuple((p.name, p.body) for p in found if p.name.startswith(each.name + "."))
            )
            for each in found
            if each.name in names
        ]

    def _symbols(self, names: Collection[str]) -> Iterator[Function]:
        sections = Sections(self._read, self._header)
        for name, entry in sections.symbols([os.fsencode(name) for name in names], _PART):
            if entry.type in (STT_FUNC, STT_GNU_IFUNC):
                body = span(entry.value, entry.size)
                yield Function(os.fsdecode(name), self.path, body, (), entry.type == STT_GNU_IFUNC)


@contextmanager
def open_object(process: Process, path: bytes) -> Iterator[ObjectFile]:
    """The file that the process would find at a path."""
    try:
        if not stat.S_ISREG(process.files.stat(path, follow_symlinks=True).st_mode):
            raise TargetError(f"{os.fsdecode(path)} is not a regular file")
        with closing(process.files.open(path)) as file:
            yield ObjectFile(path, file)
    except OSError as error:
        message = f"the process cannot open {os.fsdecode(path)}: {error.strerror}"
        raise TargetError(message) from None
    except BadElf as error:
        raise TargetError(f"cannot use {os.fsdecode(path)}: {error}") from None
