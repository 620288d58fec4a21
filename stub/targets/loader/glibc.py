"""Thread-local storage in glibc 2.34 and later, which exports a description of its structures."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple, cast

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.loader.libraries import Library
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import ExportedSymbols

# A bound for a corrupt list. Each link holds 62 modules or more.
_MAX_SLOTINFO_LINKS = 2048


class Field(NamedTuple):
    """A `_thread_db_*` descriptor: a member of a structure, which may be an array."""

    bits: int
    length: int
    offset: int

    def address(self, structure: int, index: int = 0) -> int:
        return structure + self.offset + index * self.bits // 8


class Fields(NamedTuple):
    """Each is described by the symbol that has its name after `_thread_db_`."""

    link_map_l_tls_modid: Field
    link_map_l_tls_offset: Field
    rtld_global__dl_tls_dtv_slotinfo_list: Field
    dtv_slotinfo_list_len: Field
    dtv_slotinfo_list_next: Field
    dtv_slotinfo_list_slotinfo: Field
    dtv_slotinfo_gen: Field
    dtv_dtv: Field
    dtv_t_counter: Field
    dtv_t_pointer_val: Field


class GlibcTls(NamedTuple):
    memory: Memory
    fields: Fields
    rtld_global_pointer: int

    def module_id(self, link_map: int) -> int:
        """0 for a file without thread-local storage."""
        return self._read(self.fields.link_map_l_tls_modid, link_map)

    def static_offset(self, link_map: int) -> int | None:
        """The distance from the thread pointer, if every thread gets the block when it starts."""
        offset = self._read(self.fields.link_map_l_tls_offset, link_map)
        # Versions differ in which of 0, -1 and -2 mean "none yet" and "never".
        return offset if 0 < offset < self.memory.mask - 1 else None

    def dtv_entry(self, dtv: int, module: int) -> int | None:
        """What a thread's vector holds for a module. None if the vector is older than the module.

        An old vector may be too short, or still point to the block of an unloaded library.
        """
        fields = self.fields
        if self._read(fields.dtv_t_counter, fields.dtv_dtv.address(dtv)) < self._generation(module):
            return None
        return self._read(fields.dtv_t_pointer_val, fields.dtv_dtv.address(dtv, module))

    def _generation(self, module: int) -> int:
        fields = self.fields
        rtld_global = self.memory.word(self.rtld_global_pointer)
        if not rtld_global:
            raise TargetError("the loader has not set up thread-local storage yet")
        link = self._read(fields.rtld_global__dl_tls_dtv_slotinfo_list, rtld_global)
        for _ in range(_MAX_SLOTINFO_LINKS):
            if not link:
                break
            length = self._read(fields.dtv_slotinfo_list_len, link)
            if module < length:
                slot = fields.dtv_slotinfo_list_slotinfo.address(link, module)
                return self._read(fields.dtv_slotinfo_gen, slot)
            module -= length
            link = self._read(fields.dtv_slotinfo_list_next, link)
        raise TargetError("the loader has no record of this file's thread-local storage")

    def _read(self, field: Field, structure: int) -> int:
        return self.memory.word(field.address(structure))


def describe_glibc(process: Process, files: list[Library]) -> GlibcTls | None:
    """Read glibc's description of itself. Return None for another C library or an older glibc."""
    libc = next((f for f in files if f.name.rpartition(b"/")[2].startswith(b"libc.so.")), None)
    return _describe(cast(Hashable, process), libc, process.auxv()) if libc else None


@lru_cache(maxsize=8)
def _describe(process: Process, libc: Library, _auxv: bytes) -> GlibcTls | None:
    """The auxiliary vector is in the key because an exec changes it."""
    memory = Memory(process)
    symbols = ExportedSymbols(memory, libc.base, libc.dynamic)
    pointer = symbols.find("__nptl_rtld_global")
    descriptors = [symbols.find(f"_thread_db_{name}") for name in Fields._fields]
    if pointer is None or None in descriptors:
        return None
    fields = (Field(*memory.unpack("III", symbol.address)) for symbol in descriptors if symbol)
    return GlibcTls(memory, Fields(*fields), pointer.address)
