"""Tell the breakpoints that gdb plants for its own use from those that a user asked for."""

import re
from collections.abc import Sequence

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.elf.headers import PT_DYNAMIC, PT_INTERP
from stub.targets.formats.maps import Region
from stub.targets.loader.image import DT_SONAME, debug_slot, dynamic_entries, image_at, main_image
from stub.targets.loader.libraries import read_rendezvous
from stub.targets.loader.memory import AT_BASE, AT_ENTRY, Memory, read_auxv
from stub.targets.loader.symbols import file_facts
from stub.targets.spans import holding

# musl's loader is its libc, where users do set breakpoints: so it counts as a library.
_RUNTIME_LIBRARY = re.compile(
    rb"/(libc|libc-[0-9.]+|libc\.musl-\w+|ld-musl-\w+|libgcc_s[-0-9.]*|libstdc\+\+)\.so[^/]*$"
)
_FUNCTIONS = (
    *(b"longjmp", b"_longjmp", b"siglongjmp", b"_siglongjmp"),
    *(b"_Unwind_DebugHook", b"_ZSt9terminatev", b"_dl_debug_state"),
)
# The probes of libstdc++ are not here: they serve the user's `catch throw`.
_PROBES = (b"libc:longjmp", b"libgcc:unwind", b"rtld:")


def is_debugger_hook(process: Process, address: int, regions: Sequence[Region]) -> bool:
    """Whether gdb breaks here to follow the loader, a `longjmp` or an exception."""
    region = holding(regions, address)
    if region is None or not region.path.startswith(b"/"):
        return False
    try:
        return _is_hook(Memory(process), address, regions, region.path)
    except TargetError:
        return False


def _is_hook(memory: Memory, address: int, regions: Sequence[Region], path: bytes) -> bool:
    if _RUNTIME_LIBRARY.search(path):
        return _is_runtime_hook(memory, path, address - image_at(memory, regions, address).bias)
    auxv = read_auxv(memory.process)
    # The first file to run: the loader, or a static program, which holds its own runtime.
    first = holding(regions, auxv.get(AT_BASE) or auxv.get(AT_ENTRY, 0))
    if first is None or first.path != path:
        return False
    program = main_image(memory)
    if PT_INTERP in program.segments:
        return True
    dynamic = program.segments.get(PT_DYNAMIC)
    if dynamic and DT_SONAME in dynamic_entries(memory, dynamic):
        return True  # the loader, run as a program
    slot = debug_slot(memory, program)
    rendezvous = memory.word(slot) if slot else 0
    if rendezvous and read_rendezvous(memory, rendezvous).breakpoint == address:
        return True
    return _is_runtime_hook(memory, path, address - program.bias)


def _is_runtime_hook(memory: Memory, path: bytes, file_address: int) -> bool:
    symbols, probes = file_facts(memory, path, _FUNCTIONS)
    # Functions written in assembly may have no size.
    if any(0 <= file_address - start < max(size, 1) for start, size in symbols.values()):
        return True
    return any(at == file_address and name.startswith(_PROBES) for name, at in probes)
