"""Reads what is found only in a file's sections: symbols that are not exported, and SDT probes."""

import re
import struct
from collections.abc import Collection, Iterator
from itertools import compress, count
from typing import NamedTuple

from stub.targets.elf import BadElf, Reader, headers, read_part

STT_FUNC, STT_GNU_IFUNC = 2, 10

_SHT_SYMTAB, _SHT_DYNSYM = 2, 11
_NT_STAPSDT = 3
_SECTION_LAYOUTS = {4: struct.Struct("<II8xIII12x"), 8: struct.Struct("<II16xQQI20x")}
_NO_SUFFIX = re.compile(b"\0")


class SymbolEntry(NamedTuple):
    """One row of a symbol table. Section 0 marks an import."""

    name: int
    type: int
    section: int
    value: int
    size: int


def symbol_entry_size(word_size: int) -> int:
    return 8 + 2 * word_size


def parse_symbol_entry(word_size: int, data: bytes, offset: int = 0) -> SymbolEntry:
    if word_size == 8:
        name, info, section, value, size = struct.unpack_from("<IBxHQQ", data, offset)
    else:
        name, value, size, info, section = struct.unpack_from("<IIIBxH", data, offset)
    return SymbolEntry(name, info & 15, section, value, size)


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int


class Sections:
    """Addresses are not relocated. A file can run with damaged sections, so expect BadElf."""

    def __init__(self, read: Reader, header: headers.Header) -> None:
        self._read = read
        self._header = header
        layout = _SECTION_LAYOUTS[header.word_size]
        table = read_part(read, header.sections_offset, header.section_count * layout.size)
        self._all = [_Section(*fields) for fields in layout.iter_unpack(table)]

    def symbols(
        self, names: Collection[bytes], suffix: re.Pattern[bytes] = _NO_SUFFIX
    ) -> Iterator[tuple[bytes, SymbolEntry]]:
        """Find the symbols that are one of `names` followed by `suffix`, which includes the NUL."""
        for index, section in enumerate(self._all):
            if section.type in (_SHT_SYMTAB, _SHT_DYNSYM) and (
                wanted := dict(_find_names(self._data(section.link), names, suffix))
            ):
                entries = self._entries(self._data(index), wanted)
                yield from ((wanted[entry.name], entry) for entry in entries if entry.section)

    def probes(self) -> Iterator[tuple[bytes, int]]:
        """Yield each SDT probe as `provider:name` and an address."""
        word, titles = self._header.word_size, self._data(self._header.section_names_index)
        for index, section in enumerate(self._all):
            if titles.startswith(b".note.stapsdt\0", section.name):
                for _, kind, note in headers.notes(self._data(index)):
                    if kind == _NT_STAPSDT:
                        name = b":".join(note[3 * word :].split(b"\0")[:2])
                        yield name, int.from_bytes(note[:word], "little")

    def _entries(self, table: bytes, name_offsets: Collection[int]) -> Iterator[SymbolEntry]:
        """Parse only the rows that have one of the names. For speed, `compress` skips the rest."""
        word_size = self._header.word_size
        size = symbol_entry_size(word_size)
        column = memoryview(table)[: len(table) // size * size].cast("I")[:: size // 4]
        for row in compress(count(0, size), map(name_offsets.__contains__, column)):
            yield parse_symbol_entry(word_size, table, row)

    def _data(self, index: int) -> bytes:
        if index >= len(self._all):
            raise BadElf(f"its sections are damaged: there is no number {index}")
        return read_part(self._read, self._all[index].offset, self._all[index].size)


def _find_names(
    strings: bytes, names: Collection[bytes], suffix: re.Pattern[bytes]
) -> Iterator[tuple[int, bytes]]:
    """Yield offsets and whole names. Linkers share endings, so one may start inside another."""
    for name in names:
        start = strings.find(name)
        while start >= 0:
            if rest := suffix.match(strings, start + len(name)):
                yield start, strings[start : rest.end() - 1]
            start = strings.find(name, start + 1)
