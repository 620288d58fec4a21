"""The loader's lists of loaded files, and the `struct r_debug` that leads a debugger to each."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.elf.headers import PT_DYNAMIC, PT_INTERP
from stub.targets.loader.image import debug_slot, main_image
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import ExportedSymbols, Symbol, file_facts

# More files than the kernel's default limit on mappings lets a process load.
_MAX_LIBRARIES = 65536
_MAX_NAMESPACES = 256
_R_NEXT_INDEX = 5


class Rendezvous(NamedTuple):
    address: int
    version: int
    first_link_map: int
    breakpoint: int


def read_rendezvous(memory: Memory, address: int) -> Rendezvous:
    return Rendezvous(address, *memory.unpack(f"I{memory.word_size - 4}xWW", address))


def namespaces(memory: Memory) -> Iterator[Rendezvous]:
    """Yield one for each namespace, the program's first, or nothing before the loader has run."""
    seen = {0}
    with suppress(TargetError):
        address = _first_rendezvous(memory)
        while address not in seen and len(seen) <= _MAX_NAMESPACES:
            seen.add(address)
            rendezvous = read_rendezvous(memory, address)
            if rendezvous.version == 0:
                return
            yield rendezvous
            address = memory.word(address, _R_NEXT_INDEX) if rendezvous.version >= 2 else 0


def _first_rendezvous(memory: Memory) -> int:
    image = main_image(memory)
    if slot := debug_slot(memory, image):
        return memory.word(slot)
    if PT_DYNAMIC not in image.segments:
        # A static program that can call dlopen has one too, which only its symbol table names.
        symbols = file_facts(memory, memory.process.executable(), (b"_r_debug",)).symbols
        return image.bias + symbols[b"_r_debug"].address if symbols else 0
    if PT_INTERP in image.segments:
        return 0
    # The loader itself was run, with the program as its argument.
    exported = ExportedSymbols(memory, image.bias, image.segments[PT_DYNAMIC])
    if musl_pointer := exported.find("_dl_debug_addr"):
        return memory.word(musl_pointer.address)
    glibc_structure = exported.find("_r_debug")
    return glibc_structure.address if glibc_structure else 0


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


def first_export(memory: Memory, files: list[Library], name: str) -> tuple[Library, Symbol] | None:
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
