"""What only a file's sections tell: symbols that are not exported, and SDT probes.

These are needed while the program starts, where importing pyelftools and its linear search of
a symbol table would each cost more than all the rest.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from stub.targets import File, TargetError
from stub.targets.loader.image import parse_header
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import Symbol, parse_symbol_entry, symbol_entry_size

_SHT_SYMTAB = 2
_SHT_DYNSYM = 11
_NT_STAPSDT = 3
_MAX_SECTION_SIZE = 256 << 20
_MAX_CACHED_FILES = 64


class _Section(NamedTuple):
    name: int
    type: int
    address: int
    offset: int
    size: int
    link: int


class FileFacts(NamedTuple):
    """Addresses are the file's own: add the bias of its image."""

    symbols: dict[bytes, Symbol]
    # Each as `provider:name` and an address. A name can occur several times.
    probes: list[tuple[bytes, int]]


_known: dict[tuple[object, ...], FileFacts] = {}


def file_facts(memory: Memory, path: bytes, names: tuple[bytes, ...]) -> FileFacts:
    """Those of `names` that a file defines, and its probes. Nothing, if it cannot be read."""
    try:
        with closing(memory.process.files.open(path, os.O_RDONLY)) as file:
            status = file.stat()
            key = (status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size, names)
            if key not in _known:
                if len(_known) == _MAX_CACHED_FILES:
                    _known.clear()
                sections = _Sections(memory, file)
                _known[key] = FileFacts(dict(sections.symbols(names)), list(sections.probes()))
            return _known[key]
    except (OSError, TargetError, IndexError, ValueError, struct.error):
        # Sections play no part in running a program, so anything may be found there.
        return FileFacts({}, [])


class _Sections:
    def __init__(self, memory: Memory, file: File) -> None:
        self._memory = memory
        self._file = file
        header = parse_header(memory, file.read(0, 64))
        layout = memory.layout(f"II{memory.word_size}xWWWI{4 + 2 * memory.word_size}x")
        table = file.read(header.sections_offset, header.section_count * layout.size)
        self._all = [_Section(*fields) for fields in layout.iter_unpack(table)]
        self._names = self._data(self._all[header.section_names_index])

    def symbols(self, names: tuple[bytes, ...]) -> Iterator[tuple[bytes, Symbol]]:
        for section in self._all:
            if section.type in (_SHT_SYMTAB, _SHT_DYNSYM):
                table, strings = self._data(section), self._data(self._all[section.link])
                for name in names:
                    yield from ((name, found) for found in self._search(table, strings, name))

    def probes(self) -> Iterator[tuple[bytes, int]]:
        notes = self._named(b".note.stapsdt")
        data = self._data(notes) if notes else b""
        header, addresses = self._memory.layout("III"), self._memory.layout("WWW")
        offset = 0
        while offset < len(data):
            owner_size, size, kind = header.unpack_from(data, offset)
            start = offset + header.size + _align(owner_size)
            offset = start + _align(size)
            if kind == _NT_STAPSDT:
                provider, name, *_ = data[start + addresses.size : offset].split(b"\0")
                yield provider + b":" + name, addresses.unpack_from(data, start)[0]

    def _search(self, table: bytes, strings: bytes, name: bytes) -> Iterator[Symbol]:
        """Find the name, then the rows that start with its offset. Linkers share name endings."""
        row_size = symbol_entry_size(self._memory)
        for name_offset in _occurrences(strings, name + b"\0"):
            for row in _occurrences(table, self._memory.layout("I").pack(name_offset)):
                if row % row_size == 0:
                    entry = parse_symbol_entry(self._memory, table, row)
                    if entry.section:
                        yield Symbol(entry.value, entry.size)

    def _named(self, name: bytes) -> _Section | None:
        return next((s for s in self._all if self._names.startswith(name + b"\0", s.name)), None)

    def _data(self, section: _Section) -> bytes:
        return self._file.read(section.offset, min(section.size, _MAX_SECTION_SIZE))


def _occurrences(data: bytes, needle: bytes) -> Iterator[int]:
    position = data.find(needle)
    while position >= 0:
        yield position
        position = data.find(needle, position + 1)


def _align(size: int) -> int:
    return (size + 3) & ~3
