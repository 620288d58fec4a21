"""`struct r_debug`, through which the dynamic loader tells a debugger what it has loaded."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.elf.headers import PT_DYNAMIC, PT_INTERP
from stub.targets.loader.facts import file_facts
from stub.targets.loader.image import debug_slot, main_image
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import ExportedSymbols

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
