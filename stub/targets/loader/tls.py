"""The address of a thread-local variable, without libthread_db and without the client's help.

A thread's "dynamic thread vector" (dtv) points to its block for each module: each loaded file
that has thread-local variables.
"""

from stub.targets import TargetError
from stub.targets.api.target import Thread
from stub.targets.elf.headers import PT_TLS
from stub.targets.loader.glibc import GlibcTls, describe_glibc
from stub.targets.loader.image import image_at, main_image
from stub.targets.loader.libraries import Library, loaded_files
from stub.targets.loader.memory import Memory

_NO_STORAGE = "this file has no thread-local storage"


def tls_address(thread: Thread, link_map: int, offset: int) -> int:
    """`offset` into the thread's block for a loaded file. Link map 0 is the main program."""
    memory = Memory(thread.process)
    pointer = thread.thread_pointer()
    if not pointer:
        raise TargetError("the thread has not set up thread-local storage yet")
    words = (memory.word(pointer + place) for place in thread.process.arch.tls.dtv_offsets)
    dtv = next(filter(None, words), 0)
    files = loaded_files(memory)
    if not link_map and files:
        link_map = files[0].link_map
    if link_map and all(file.link_map != link_map for file in files):
        raise TargetError(f"no loaded file has its link map at {link_map:#x}")
    # A libc that a static program has loaded describes a loader that is not in use.
    glibc = describe_glibc(thread.process, files) if files and files[0].dynamic else None
    if glibc:
        block = _described_block(glibc, pointer, dtv, link_map)
    else:
        block = _numbered_block(memory, dtv, _module_number(memory, files, link_map))
    if not _is_allocated(memory, block):
        raise TargetError("the thread has not yet allocated this file's thread-local storage")
    return (block + offset) & memory.mask


def _is_allocated(memory: Memory, block: int) -> bool:
    return block not in (0, memory.mask)


def _described_block(glibc: GlibcTls, pointer: int, dtv: int, link_map: int) -> int:
    module = glibc.module_id(link_map)
    if not module:
        raise TargetError(_NO_STORAGE)
    block = glibc.dtv_entry(dtv, module) or 0
    distance = glibc.static_offset(link_map)
    if _is_allocated(glibc.memory, block) or distance is None:
        return block
    below = glibc.memory.process.arch.tls.static_blocks_below
    return pointer - distance if below else pointer + distance


def _module_number(memory: Memory, files: list[Library], link_map: int) -> int:
    """Loaders number modules from 1 in the order of loading, until one is unloaded."""
    regions = memory.process.regions()
    position = next((n for n, file in enumerate(files) if file.link_map == link_map), 0)
    # Only a static program has no dynamic section, or no link map at all.
    images = [
        image_at(memory, regions, file.dynamic) if file.dynamic else main_image(memory)
        for file in files[: position + 1]
    ] or [main_image(memory)]
    if PT_TLS not in images[-1].segments:
        raise TargetError(_NO_STORAGE)
    return sum(1 for image in images if PT_TLS in image.segments)


def _numbered_block(memory: Memory, dtv: int, module: int) -> int:
    # musl's entries are one word, so its second word is module 1. glibc's are two words, and
    # that one is the unused half of entry 0. musl has the length in entry 0, glibc in entry -1.
    if memory.word(dtv, 1):
        bias = memory.process.arch.tls.musl_dtv_bias
        return memory.word(dtv, module) - bias if module <= memory.word(dtv) else 0
    return memory.word(dtv, 2 * module) if module <= memory.word(dtv, -2) else 0
