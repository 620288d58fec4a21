"""The functions that an ELF file defines, exported or not."""

import io
import os
import re
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE

from stub.targets import File, Process, TargetError
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import parse_symbol_entry, symbol_entry_size
from stub.targets.spans import span

_STT_FUNC, _STT_GNU_IFUNC = 2, 10
# Where `st_info` is in a symbol, by word size.
_INFO_OFFSET = {4: 12, 8: 4}
# What compilers call the pieces and the specialised copies that they make of a function.
_PART = rb"(?:\.(?:cold|part|isra|constprop)(?:\.\d+)?)*\0"


class Function(NamedTuple):
    name: str
    path: str
    body: range
    # Pieces and copies of it, by name, that are entered without passing its first instruction.
    parts: tuple[tuple[str, range], ...] = ()
    # It only chooses, at load time, the code that stands for the name.
    is_resolver: bool = False

    @property
    def extents(self) -> tuple[range, ...]:
        return (self.body, *(extent for _, extent in self.parts))

    def moved(self, bias: int) -> "Function":
        parts = tuple((name, span(part.start + bias, len(part))) for name, part in self.parts)
        return self._replace(body=span(self.body.start + bias, len(self.body)), parts=parts)


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = self._file.stat().st_size if whence == os.SEEK_END else self._position * whence
        self._position = base + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._position, min(size, self._file.stat().st_size))
        self._position += len(data)
        return data


class ObjectFile:
    def __init__(self, process: Process, path: bytes, file: File) -> None:
        self.path = os.fsdecode(path)
        self._memory = Memory(process)
        stream: Any = _Stream(file)
        self._elf: Any = ELFFile(stream)

    def check_loadable(self) -> None:
        arch, elf = self._memory.process.arch, self._elf
        machine = elf["e_machine"]
        found = (ENUM_E_MACHINE.get(machine), elf.elfclass, elf.little_endian)
        if found != (arch.linkage.machine, 8 * arch.word_size, arch.byte_order == "little"):
            raise TargetError(
                f"{self.path} is for another CPU ({elf.get_machine_arch()}, {elf.elfclass}-bit): "
                f"the process is {arch.gdb_name}"
            )
        if elf["e_type"] != "ET_DYN":
            raise TargetError(f"{self.path} is not a shared library: build it with -shared -fPIC")

    def constant_segments(self) -> list[tuple[int, bytes]]:
        """What loading leaves as it is in the file, with the file's own addresses."""
        segments = self._elf.iter_segments("PT_LOAD")
        return [(s["p_vaddr"], s.data()) for s in segments if not s["p_flags"] & P_FLAGS.PF_W]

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
        """Search the strings first: pyelftools would take seconds to parse a large table."""
        memory, size = self._memory, symbol_entry_size(self._memory)
        patterns = [re.compile(re.escape(os.fsencode(name)) + _PART) for name in names]
        for kind in ("SHT_DYNSYM", "SHT_SYMTAB"):
            for section in self._elf.iter_sections(kind):
                strings, table = section.stringtable.data(), section.data()
                wanted = {m.start(): m[0][:-1] for p in patterns for m in p.finditer(strings)}
                rows = memory.layout(f"I{size - 4}x").iter_unpack(table if wanted else b"")
                for row in (n * size for n, (name,) in enumerate(rows) if name in wanted):
                    entry = parse_symbol_entry(memory, table, row)
                    type_ = table[row + _INFO_OFFSET[memory.word_size]] & 15
                    if entry.section and type_ in (_STT_FUNC, _STT_GNU_IFUNC):
                        name, body = os.fsdecode(wanted[entry.name]), span(entry.value, entry.size)
                        yield Function(name, self.path, body, (), type_ == _STT_GNU_IFUNC)


@contextmanager
def open_object(process: Process, path: bytes) -> Iterator[ObjectFile]:
    """The file that the process would find at a path."""
    try:
        if not stat.S_ISREG(process.files.stat(path, follow_symlinks=True).st_mode):
            raise TargetError(f"{os.fsdecode(path)} is not a regular file")
        with closing(process.files.open(path)) as file:
            yield ObjectFile(process, path, file)
    except OSError as error:
        message = f"the process cannot open {os.fsdecode(path)}: {error.strerror}"
        raise TargetError(message) from None
    except (ELFError, struct.error, ValueError, OverflowError) as error:
        raise TargetError(f"{os.fsdecode(path)} is not a valid ELF file: {error}") from None
