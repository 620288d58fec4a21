"""One pass over the whole heap: every block, every free list, and what is wrong with them."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import Process, Thread
from stub.targets.heap import Progress, arenas, layout, library
from stub.targets.heap.activity import Activity
from stub.targets.heap.damage import MOST_DAMAGE, Damage, Kind
from stub.targets.heap.lists import FreeLists, find_caches, single_link
from stub.targets.heap.mapped import check_mapped, find_mapped, unclaimed
from stub.targets.heap.segments import Blocks, Segment, main_segment, thread_segments
from stub.targets.heap.walk import MissingMemory, Walk

_LIBC_VARIABLES = 1 << 16


class Verdict(NamedTuple):
    damage: list[Damage]
    # The parts that malloc has half changed, so that nothing can be said of them.
    unjudged: list[str]
    is_partial: bool


class Survey:
    """All threads of the process must be stopped."""

    def __init__(self, process: Process, threads: Sequence[Thread], progress: Progress) -> None:
        self.memory = memory = layout.HeapMemory(process)
        self.threads = threads
        self.libc = library.Libc(memory)
        self.activity = Activity(memory, self.libc, threads)
        self.arenas, self._parameters = arenas.find_arenas(memory, self.libc)
        self._progress = progress
        self._segments: list[Segment] = []
        self._walked = 0
        self._walk_arenas()
        spans = unclaimed(memory, self._segments)
        self._segments += find_mapped(memory, self._parameters, spans, progress)
        self.blocks = Blocks(self._segments)
        arena_addresses = {arena.address for arena in self.arenas}
        self._caches = find_caches(memory, self.libc, threads, arena_addresses, self.blocks)
        lists = FreeLists(memory, self.blocks)
        for arena in self.arenas:
            lists.check_bins(arena)
        for arena in self.arenas:
            lists.check_fast_bins(arena)
        for cache in self._caches:
            lists.check_cache(cache)
        self._cache_mark = lists.check_cache_marks()
        self.free_lists = lists.holder

    def verdict(self) -> Verdict:
        damage: list[Damage] = []
        unjudged: list[str] = []
        for part, found, is_changing in self._damaged_parts():
            if is_changing:
                unjudged.append(part)
            else:
                damage += found
        if damage and self.memory.gap:
            raise TargetError(f"the heap cannot be judged: {self.memory.gap}")
        listed = _first_for_each_block(damage)[:MOST_DAMAGE]
        return Verdict(listed, unjudged, is_partial=len(damage) >= MOST_DAMAGE)

    def _damaged_parts(self) -> Iterator[tuple[str, list[Damage], bool]]:
        """Yield each part's name, its damage, and whether malloc may be changing it."""
        activity = self.activity
        changing = [a for a in self.arenas if a.damage and activity.is_changing(a)]
        for arena in self.arenas:
            if arena.damage:
                yield f"the arena at {arena.address:#x}", arena.damage, arena in changing
        for cache in self._caches:
            if cache.damage:
                # A cache holds blocks of any arena, so one changing arena puts them all in doubt.
                in_doubt = bool(changing) or cache.thread in activity.inside
                yield f"thread {cache.thread.id.tid}'s cache", cache.damage, in_doubt
        if damage := check_mapped(self.memory, self._parameters, self._segments):
            yield "the mapped blocks", damage, bool(activity.inside)

    def has_cache_mark(self, block: int) -> bool:
        """The cache of a thread that is exiting, or that a fork left behind, is in no list."""
        memory = self.memory
        mark = memory.peek(block, 1)
        if self._cache_mark or not mark or mark not in self._libc_words:
            return mark == self._cache_mark
        # No live cache shows the mark. This word is in libc's data, so check the link as well.
        following = single_link(memory, block)
        return not following or memory.size(following) == memory.size(block)

    @cached_property
    def _libc_words(self) -> set[int]:
        """The words in libc's data, and in the zero-filled variables that follow it."""
        data = [region for region in self.libc.regions if region.protection & PROT_WRITE][-1]
        return set(self.memory.words(data.start, data.end - data.start + _LIBC_VARIABLES))

    def _walk_arenas(self) -> None:
        main, *others = self.arenas
        for arena in others:
            for segment in thread_segments(self.memory, arena, self._parameters):
                self._walk(arena, segment)
        if first := main_segment(self.memory, main, self._parameters):
            self._walk(main, first)
            if not main.contiguous:
                for piece in self._further_pieces(main):
                    self._walk(main, piece)

    def _further_pieces(self, main: arenas.Arena) -> Iterator[Segment]:
        """The mappings that the main arena has taken because `brk` failed. Nothing lists them."""
        memory = self.memory
        for span in unclaimed(memory, self._segments):
            start, end = span.start, span.stop
            while (start := layout.align(start, memory.page_size)) < end:
                found = sum(s.end - s.start for s in self._segments if s.arena is main)
                if found >= main.system_bytes - memory.page_size:
                    return
                piece = Segment(main, start, layout.align(start + memory.header_size), end, end)
                if not memory.peek(start) and Walk(memory, main, piece).starts_blocks(piece.first):
                    yield piece
                    start = piece.end
                else:
                    start += 1

    def _walk(self, arena: arenas.Arena, segment: Segment) -> None:
        total = sum(each.system_bytes for each in self.arenas)
        try:
            Walk(self.memory, arena, segment).run(
                lambda done: self._progress("Walking the heap", self._walked + done, total)
            )
        except MissingMemory as error:
            if not self.activity.is_changing(arena):
                raise
            arena.damage.append(Damage(Kind.ARENA, None, str(error)))
        self._segments.append(segment)
        self._walked += segment.end - segment.start


def _first_for_each_block(damage: list[Damage]) -> list[Damage]:
    """An overrun or a second free also breaks the block's links, and that is one fault."""
    first: dict[object, Damage] = {}
    for each in sorted(damage, key=lambda each: list(Kind).index(each.kind)):
        first.setdefault(each.block or each.detail, each)
    return list(first.values())


class State(StrEnum):
    IN_USE = "in use"
    FREE = "free"
    UNKNOWN = "unknown"
    NONE = "none"


class Found(NamedTuple):
    state: State
    block: int | None
    size: int | None
    where: str


def look_up(survey: Survey, address: int) -> Found:
    """A block's size word counts as part of it."""
    word_size = survey.memory.word_size
    place = survey.blocks.at(address + word_size) or survey.blocks.at(address)
    if not place:
        return Found(State.NONE, None, None, "malloc does not hand out that memory")
    block, arena = place.block, place.segment.arena
    if place.is_opaque:
        why = "a damaged header or the program's own sbrk hides the blocks"
        return Found(State.UNKNOWN, None, None, f"{why} from {block:#x} on")
    size = place.usable_size(word_size)
    if arena is None:
        return Found(State.IN_USE, block, size, "a mapping of its own")
    home = "the main arena" if arena.is_main else f"the arena at {arena.address:#x}"
    if block in place.segment.unused:
        return Found(State.FREE, block, size, f"the unused end of {home}")
    if holder := survey.free_lists.get(block):
        return Found(State.FREE, block, size, f"in {holder}")
    is_free = place.is_merged or survey.has_cache_mark(block)
    return Found(State.FREE if is_free else State.IN_USE, block, size, f"in {home}")
