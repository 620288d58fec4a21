"""The loader's lists of loaded files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.loader.image import debug_slot, main_image
from stub.targets.loader.memory import Memory
from stub.targets.loader.rendezvous import Rendezvous, namespaces
from stub.targets.loader.symbols import ExportedSymbols, Symbol

# More files than the kernel's default limit on mappings lets a process load.
_MAX_LIBRARIES = 65536


class Library(NamedTuple):
    name: bytes
    link_map: int
    base: int
    dynamic: int
    # The address of its `r_debug`.
    namespace: int


class LibraryList(NamedTuple):
    main_link_map: int | None
    libraries: list[Library]


def list_libraries(process: Process) -> LibraryList:
    """The named libraries of every namespace. A corrupt list is cut where it goes wrong."""
    files = loaded_files(Memory(process))
    main_link_map = files[0].link_map if files else None
    return LibraryList(main_link_map, [library for library in files[1:] if library.name])


def rendezvous_pointer(process: Process) -> int | None:
    """The address of the program's DT_DEBUG value, if it has one."""
    memory = Memory(process)
    return debug_slot(memory, main_image(memory))


def loaded_files(memory: Memory) -> list[Library]:
    """Every link map in the loader's order, which puts the main program first."""
    files: dict[int, Library] = {}
    for rendezvous in namespaces(memory):
        for library in _walk(memory, rendezvous):
            if library.link_map in files or len(files) == _MAX_LIBRARIES:
                break
            files[library.link_map] = library
    return list(files.values())


def first_export(
    memory: Memory, files: Iterable[Library], name: str
) -> tuple[Library, Symbol] | None:
    """Find the definition that callers get, skipping any file whose tables cannot be read."""
    for file in files:
        with suppress(TargetError):
            if symbol := ExportedSymbols(memory, file.base, file.dynamic).find(name):
                return file, symbol
    return None


def _walk(memory: Memory, rendezvous: Rendezvous) -> Iterator[Library]:
    previous, link_map = 0, rendezvous.first_link_map
    with suppress(TargetError):
        while link_map:
            base, name_address, dynamic, following, back_link = memory.unpack("WWWWW", link_map)
            if back_link != previous:
                return
            name = b""
            with suppress(TargetError):
                name = memory.string(name_address)
            yield Library(name, link_map, base, dynamic, rendezvous.address)
            previous, link_map = link_map, following
