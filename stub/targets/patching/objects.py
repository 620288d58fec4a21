"""The functions that an ELF file or a whole process defines, exported or not."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from mmap import PROT_EXEC, PROT_WRITE
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import File, Process
from stub.targets.arch import Architecture
from stub.targets.elf import BadElf, read_part
from stub.targets.elf.headers import ET_DYN, PT_LOAD, read_header, read_segments
from stub.targets.elf.sections import STT_FUNC, STT_GNU_IFUNC, Sections
from stub.targets.loader.libraries import Library, first_export, loaded_files
from stub.targets.loader.memory import Memory
from stub.targets.patching import Choice
from stub.targets.spans import allows, holding, span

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


def find_functions(
    process: Process, choices: Sequence[Choice], fixes: Collection[int]
) -> list[Function]:
    """Search every namespace, but not the libraries whose load bias is in `fixes`."""
    memory, names = Memory(process), {choice.name for choice in choices}
    files = (file for file in loaded_files(memory) if file.base not in fixes)
    # The loader is listed in each namespace, but loaded once.
    found = {each for file in files for each in _definitions(memory, file, names)}
    return [_choose(choice, sorted(found, key=lambda f: f.body.start)) for choice in choices]


def _definitions(memory: Memory, file: Library, names: Collection[str]) -> Iterator[Function]:
    regions = memory.process.regions()
    region = holding(regions, file.dynamic)
    if region is None or not region.path.startswith(b"/"):
        return  # the vDSO
    try:
        with open_object(memory.process, region.path) as on_disk:
            yield from (function.moved(file.base) for function in on_disk.functions(names))
    except TargetError:  # an upgrade has replaced the file, say
        for name in names:
            found = first_export(memory, [file], name)
            if found and allows(regions, body := span(*found[1]), PROT_EXEC):
                yield Function(name, os.fsdecode(region.path), body)


def _choose(choice: Choice, functions: Sequence[Function]) -> Function:
    found = [each for each in functions if choice.matches(each.name, each.body.start)]
    if not found:
        raise TargetError(
            f"the process has no function '{choice}'. It may be inlined or stripped, "
            "and a C++ name must be given mangled"
        )
    if len(found) > 1:
        rows = "".join(f"\n  {f.name}@{f.body.start:#x} in {f.path}" for f in found)
        raise TargetError(f"'{choice}' is ambiguous. Name one of:{rows}")
    return found[0]
