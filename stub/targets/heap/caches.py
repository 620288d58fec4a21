"""Each thread's cache of small free blocks (the tcache), found in libc's thread-local storage."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stub.targets import TargetError
from stub.targets.api.target import Thread
from stub.targets.heap.damage import Damage
from stub.targets.heap.layout import ALIGNMENT, HeapMemory
from stub.targets.heap.library import Libc
from stub.targets.heap.segments import Blocks
from stub.targets.loader.tls import tls_address

# How many bytes of thread-local storage to search. A static program's variables precede libc's.
_SHARED_STORAGE, _STATIC_STORAGE = 512, 1 << 20
# malloc has three thread-local variables, which the linker keeps together.
_NEIGHBOURS = (-2, -1, 1, 2)


@dataclass(eq=False)
class Cache:
    thread: Thread
    address: int
    damage: list[Damage] = field(default_factory=list)


def find_caches(
    memory: HeapMemory, libc: Libc, threads: Sequence[Thread], arenas: set[int], blocks: Blocks
) -> list[Cache]:
    """Find the variable in one thread. In all others it is equally far from the thread pointer."""
    for thread in threads:
        with suppress(TargetError):
            if variable := _variable(memory, libc, thread, arenas, blocks):
                distance = variable - thread.thread_pointer()
                values = {memory.peek(t.thread_pointer() + distance): t for t in threads}
                return [Cache(owner, value) for value, owner in values.items() if blocks.at(value)]
    return []


def _variable(
    memory: HeapMemory, libc: Libc, thread: Thread, arenas: set[int], blocks: Blocks
) -> int | None:
    """The word that is beside the pointer to the thread's arena, and points to a cache."""
    storage = tls_address(thread, libc.link_map, 0)
    storage -= storage % memory.word_size
    length = _STATIC_STORAGE if libc.exports is None else _SHARED_STORAGE
    for index, value in enumerate(memory.words(storage, length)):
        for step in _NEIGHBOURS if value in arenas else ():
            variable = storage + (index + step) * memory.word_size
            if _is_cache(memory, blocks, memory.peek(variable)):
                return variable
    return None


def _is_cache(memory: HeapMemory, blocks: Blocks, address: int) -> bool:
    place = blocks.at(address)
    if not place or place.block != address:
        return False
    return place.is_opaque or 0 <= memory.size(address) - memory.cache_size <= ALIGNMENT
