"""Which file provides malloc, and whether it is a glibc whose heap can be read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from stub.targets import TargetError
from stub.targets.elf.headers import PT_INTERP
from stub.targets.formats.maps import Region
from stub.targets.heap.layout import NEWEST_GLIBC, OLDEST_GLIBC, HeapMemory
from stub.targets.loader.image import main_image
from stub.targets.loader.libraries import Library, first_export, loaded_files
from stub.targets.loader.memory import AT_ENTRY
from stub.targets.loader.symbols import ExportedSymbols, Symbol, file_facts
from stub.targets.spans import holding


class Libc:
    """The shared glibc, or the program itself if it is linked statically."""

    def __init__(self, memory: HeapMemory) -> None:
        self._memory = memory
        self.exports: ExportedSymbols | None = None
        self.link_map = 0
        self._inside = memory.auxv.get(AT_ENTRY, 0)
        files = loaded_files(memory)
        if files and files[0].dynamic and (provider := first_export(memory, files, "malloc")):
            file = provider[0]
            self.exports = ExportedSymbols(memory, file.base, file.dynamic)
            self.link_map, self._inside = file.link_map, file.dynamic
            self._check_version(file)
        elif PT_INTERP in main_image(memory).segments:
            raise TargetError("the C library is not loaded yet, so there is no heap")

    @cached_property
    def regions(self) -> list[Region]:
        holder = holding(self._memory.regions, self._inside)
        return [region for region in self._memory.regions if holder and region.path == holder.path]

    def symbols(self, names: Iterable[str]) -> dict[str, Symbol]:
        """Those of the names that are exported, or are in a static program's symbol table."""
        if self.exports:
            return {name: symbol for name in names if (symbol := self.exports.find(name))}
        memory = self._memory
        bias = main_image(memory).bias
        with suppress(TargetError):
            facts = file_facts(memory, memory.process.executable(), tuple(map(str.encode, names)))
            return {n.decode(): Symbol(bias + s.address, s.size) for n, s in facts.symbols.items()}
        return {}

    def address(self, name: str) -> int | None:
        symbol = self.symbols([name]).get(name)
        return symbol.address if symbol else None

    def _check_version(self, file: Library) -> None:
        if not self.address("gnu_get_libc_version"):
            name = os.fsdecode(file.name or self._memory.process.executable())
            raise TargetError(f"malloc comes from {name}; only glibc's allocator can be read")
        address = self.address("__nptl_version")
        text = os.fsdecode(self._memory.string(address)) if address else "2.33 or older"
        version = tuple(int(part) for part in text.split(".")[:2] if part.isdecimal())
        if not OLDEST_GLIBC <= version <= NEWEST_GLIBC:
            known = "{}.{} to {}.{}".format(*OLDEST_GLIBC, *NEWEST_GLIBC)
            raise TargetError(f"this is glibc {text}; only the heaps of {known} can be read")
