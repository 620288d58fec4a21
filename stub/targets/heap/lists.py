"""The free lists: each thread's cache (tcache) and the fast bins have one link, and the bins two.

No list is followed through a block twice, so a loop cannot hang the check.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from stub.targets import TargetError
from stub.targets.api.target import Thread
from stub.targets.heap.arenas import Arena
from stub.targets.heap.damage import MOST_DAMAGE, Damage, Kind, bad_header, bad_word
from stub.targets.heap.layout import ALIGNMENT, BINS, CACHE_BINS, HeapMemory
from stub.targets.heap.library import Libc
from stub.targets.heap.segments import Blocks
from stub.targets.loader.tls import tls_address

_FIRST_LARGE_BIN = 64
# A single link is stored XORed with its own address, shifted by this much.
_LINK_SHIFT = 12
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


def single_link(memory: HeapMemory, block: int) -> int:
    return memory.peek(block) ^ block >> _LINK_SHIFT


class FreeLists:
    def __init__(self, memory: HeapMemory, blocks: Blocks) -> None:
        self._memory = memory
        self._blocks = blocks
        # The name of the list that each block is in.
        self.holder: dict[int, str] = {}
        self._cached: dict[int, Cache] = {}

    def check_bins(self, arena: Arena) -> None:
        memory = self._memory
        if arena.top is None:
            return
        for number in range(1, BINS + 1):
            links = arena.address + memory.bins_offset + (number - 1) * memory.header_size
            if damage := self._follow_bin(arena, number, links):
                arena.damage.append(damage)
        if not arena.damage:
            detail = "the next header calls it free, but it is in no bin"
            for block in islice(arena.free.keys() - self.holder.keys(), MOST_DAMAGE):
                flag = block + memory.size(block) - memory.word_size
                arena.damage.append(bad_word(memory, Kind.FREE_LIST, block, flag, detail))

    def check_fast_bins(self, arena: Arena) -> None:
        memory = self._memory
        for index, chunk in enumerate(arena.fast_chunks):
            head = arena.address + memory.fast_bins_offset + index * memory.word_size
            size = (index + 2) * memory.header_size
            name = f"the fast bin for {size - memory.word_size} bytes"
            if chunk:
                self._follow_single(head, memory.header_size, size, name, arena.damage)

    def check_cache(self, cache: Cache) -> None:
        memory = self._memory
        for index, count in enumerate(memory.unpack(f"{CACHE_BINS}H", cache.address)):
            head = cache.address + 2 * CACHE_BINS + index * memory.word_size
            size = memory.smallest + index * ALIGNMENT
            name = f"thread {cache.thread.id.tid}'s cache for {size - memory.word_size} bytes"
            before = len(cache.damage)
            members = self._follow_single(head, 0, size, name, cache.damage)
            self._cached.update(dict.fromkeys(members, cache))
            if len(members) != count and len(cache.damage) == before:
                block = members[-1] if members else cache.address
                detail = f"{name} counts {count} blocks, but ends after {len(members)}"
                word = block if members else head
                cache.damage.append(bad_word(memory, Kind.FREE_LIST, block, word, detail))

    def check_cache_marks(self) -> int | None:
        """Check that all cached blocks have the same random second word, and return that mark."""
        memory = self._memory
        marks = {block: memory.peek(block, 1) for block in self._cached}
        commonest = Counter(filter(None, marks.values())).most_common(2)
        counts = [count for _, count in commonest] + [0, 0]
        mark = commonest[0][0] if counts[0] > counts[1] else None
        for block, value in marks.items():
            if not value or (mark and value != mark):
                detail = f"it is in {self.holder[block]}, but its second word has been changed"
                damage = bad_word(memory, Kind.AFTER_FREE, block, block + memory.word_size, detail)
                self._cached[block].damage.append(damage)
        return mark

    def _follow_single(
        self, head: int, bias: int, size: int, name: str, damage: list[Damage]
    ) -> list[int]:
        """Follow a singly linked list and return its blocks. Each is at its link plus `bias`."""
        memory = self._memory
        members: list[int] = []
        link = memory.peek(head)
        while link:
            block = link + bias
            if block in self.holder or not self._is_sound_member(block, size):
                damage.append(self._explain(members[-1] if members else None, head, block, name))
                break
            self.holder[block] = name
            members.append(block)
            link = single_link(memory, block)
        return members

    def _is_sound_member(self, block: int, size: int) -> bool:
        place = self._blocks.at(block)
        if not place or block % ALIGNMENT:
            return False
        if place.is_opaque:
            return True
        is_block = place.block == block and not place.is_merged
        return is_block and self._memory.size(block) == size

    def _explain(self, previous: int | None, head: int, block: int, name: str) -> Damage:
        """Why a single link leads to something that cannot be in its list."""
        memory, place = self._memory, self._blocks.at(block)
        if other := self.holder.get(block):
            detail = f"it is twice in {name}" if other == name else f"it is in {name} and {other}"
            return Damage(Kind.DOUBLE_FREE, block, detail, block)
        if place and not block % ALIGNMENT:
            merged = place.block in self.holder or place.is_merged
            if merged and memory.size(block) >= memory.smallest:
                detail = f"it is in {name} and in the free memory at {place.block:#x}"
                return Damage(Kind.DOUBLE_FREE, block, detail, block)
            if place.block == block:
                return bad_header(memory, block, place.previous, f"but it is in {name}")
            if memory.size(block) >= memory.smallest:
                why = f"which takes in {block:#x}, a block in {name}"
                return bad_header(memory, place.block, place.previous, why)
        detail = f"a link in {name} leads to {block:#x}, which is no such block"
        return bad_word(memory, Kind.FREE_LIST, previous, previous or head, detail)

    def _follow_bin(self, arena: Arena, number: int, head: int) -> Damage | None:
        """The bin's own two links, at `head`, look like those of a block."""
        memory, holder, free = self._memory, self.holder, arena.free
        header = memory.header_size
        name = "the unsorted bin" if number == 1 else f"bin {number}"
        large = []
        previous, block = head, memory.peek(head) + header
        while block != head:
            links = free.get(block)
            if links is None or links[1] + header != previous or block in holder:
                if damage := self._explain_bin(arena, head, previous, block, name):
                    return damage
                links = (memory.peek(block),)
            holder[block] = name
            if number >= _FIRST_LARGE_BIN:
                large.append(block)
            previous, block = block, links[0] + header
        if memory.peek(head, 1) + header != previous:
            return self._bad_link(head, previous, 0, name)
        return next(self._bad_size_links(large, name), None)

    def _explain_bin(
        self, arena: Arena, head: int, previous: int, block: int, name: str
    ) -> Damage | None:
        """Explain a bad member. Return None if its links are good and the walk has reported it."""
        memory, place = self._memory, self._blocks.at(block)
        if not place or block % ALIGNMENT:
            return self._bad_link(head, previous, 0, name)
        if block in self.holder:
            detail = f"it is in {self.holder[block]}, and {name} leads to it again"
            return Damage(Kind.DOUBLE_FREE, block, detail, block)
        if memory.peek(block, 1) + memory.header_size != previous:
            if block in arena.free or place.is_opaque:
                return self._bad_link(head, block, 1, name)
            return self._bad_link(head, previous, 0, name)
        following = self._blocks.at(block + memory.size(block))
        if place.is_opaque or (following and following.is_opaque):
            return None
        why = f"which does not agree with {block:#x} being in {name}"
        return bad_header(memory, place.block, place.previous, why)

    def _bad_link(self, head: int, block: int, index: int, name: str) -> Damage:
        word = block + index * self._memory.word_size
        which = ("forward", "backward", "next-size", "previous-size")[index]
        detail = f"the {which} link in {name} is {self._memory.peek(word):#x}, which is wrong"
        owner = None if block == head else block
        return bad_word(self._memory, Kind.FREE_LIST, owner, word, detail)

    def _bad_size_links(self, members: Sequence[int], name: str) -> Iterator[Damage]:
        """In a large bin, the first block of each size is in a second ring."""
        memory = self._memory
        leaders = list({memory.size(block): block for block in reversed(members)}.values())[::-1]
        for place, block in enumerate(leaders):
            for index, step in ((2, 1), (3, -1)):
                neighbour = leaders[(place + step) % len(leaders)]
                if memory.peek(block, index) + memory.header_size != neighbour:
                    yield self._bad_link(0, block, index, name)
