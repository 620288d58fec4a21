"""The symbols of a process's files.

Exported ones are found through the hash table in a file's memory image. Private ones and SDT probes
are read from the file itself, once for each build.
"""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple

from stub.targets import TargetError
from stub.targets.elf.headers import read_header
from stub.targets.elf.sections import Sections, parse_symbol_entry, symbol_entry_size
from stub.targets.loader.image import DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, dynamic_entries
from stub.targets.loader.memory import Memory

_MAX_TABLE_SIZE = 4 << 20
_MAX_CHAIN = 10_000
_CORRUPT = "the symbol hash table of a loaded file is corrupt"
_MAX_CACHED_FILES = 64


class Symbol(NamedTuple):
    address: int
    size: int


class ExportedSymbols:
    """The dynamic symbols of the file with this bias and dynamic section."""

    def __init__(self, memory: Memory, bias: int, dynamic: int) -> None:
        self._memory = memory
        self._bias = bias
        # glibc relocates these entries in place, once it has run. musl never does.
        self._tables = {
            tag: value + bias if value < bias else value
            for tag, value in dynamic_entries(memory, dynamic).items()
            if tag in (DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB)
        }
        if not {DT_STRTAB, DT_SYMTAB} < self._tables.keys():
            raise TargetError(f"the dynamic section at {dynamic:#x} has no symbol hash table")
        self._hash_table = self._read_hash_table()
        self._visits = count()

    def find(self, name: str) -> Symbol | None:
        self._visits = count()
        try:
            found = self._hash_table.get_symbol(name)
        except (IndexError, ZeroDivisionError, struct.error) as error:
            raise TargetError(_CORRUPT) from error
        if found is None or found.entry.section == 0:
            return None
        return Symbol((self._bias + found.entry.value) & self._memory.mask, found.entry.size)

    def __iter__(self) -> Iterator[Symbol]:
        """Every symbol that the file defines. Linkers put the names right after the table."""
        start, size = self._tables[DT_SYMTAB], symbol_entry_size(self._memory.word_size)
        data = self._memory.read(start, min(self._tables[DT_STRTAB] - start, _MAX_TABLE_SIZE))
        for offset in range(0, len(data) - size + 1, size):
            entry = parse_symbol_entry(self._memory.word_size, data, offset)
            if entry.section:
                yield Symbol(self._bias + entry.value, entry.size)

    def get_symbol(self, index: int) -> SimpleNamespace:
        """What pyelftools calls for each candidate in a hash chain."""
        if next(self._visits) > _MAX_CHAIN:
            raise TargetError(_CORRUPT)
        size = symbol_entry_size(self._memory.word_size)
        data = self._memory.read(self._tables[DT_SYMTAB] + index * size, size)
        entry = parse_symbol_entry(self._memory.word_size, data)
        name = self._memory.string(self._tables[DT_STRTAB] + entry.name)
        return SimpleNamespace(name=name.decode("latin-1"), entry=entry)

    def _read_hash_table(self) -> Any:
        from elftools.common.exceptions import ELFError
        from elftools.elf.hash import ELFHashTable, GNUHashTable
        from elftools.elf.structs import ELFStructs

        arch = self._memory.process.arch
        structs = ELFStructs(arch.byte_order == "little", 8 * arch.word_size)
        structs.create_basic_structs()
        structs.create_advanced_structs()
        tag = DT_GNU_HASH if DT_GNU_HASH in self._tables else DT_HASH
        start = self._tables[tag]
        end = min([start + _MAX_TABLE_SIZE, *(a for a in self._tables.values() if a > start)])
        # The parts of an ELFFile that a hash table uses. A real one needs the section headers.
        file: Any = SimpleNamespace(
            stream=io.BytesIO(self._memory.process.read_memory(start, end - start)),
            structs=structs,
            elfclass=structs.elfclass,
            little_endian=structs.little_endian,
        )
        symbols: Any = self
        try:
            if tag == DT_GNU_HASH:
                return GNUHashTable(file, 0, symbols)
            return ELFHashTable(file, 0, None, symbols)
        except ELFError as error:
            raise TargetError(_CORRUPT) from error


class FileFacts(NamedTuple):
    """Addresses are the file's own: add the bias of its image."""

    symbols: dict[bytes, Symbol]
    # Each as `provider:name` and an address. A name can occur several times.
    probes: list[tuple[bytes, int]]


_known: dict[tuple[object, ...], FileFacts] = {}


def file_facts(memory: Memory, path: bytes, names: tuple[bytes, ...]) -> FileFacts:
    """Look up `names` and the probes in a file. The result is empty if it cannot be read."""
    try:
        with closing(memory.process.files.open(path, os.O_RDONLY)) as file:
            status = file.stat()
            key = (status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size, names)
            if key not in _known:
                if len(_known) == _MAX_CACHED_FILES:
                    _known.clear()
                sections = Sections(file.read, read_header(file.read))
                symbols = {name: Symbol(e.value, e.size) for name, e in sections.symbols(names)}
                _known[key] = FileFacts(symbols, list(sections.probes()))
            return _known[key]
    except (OSError, TargetError):
        return FileFacts({}, [])
