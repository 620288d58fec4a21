"""Finds the blocks in use that no aligned word points to, at their start or anywhere inside."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

from stub.targets.heap import Progress
from stub.targets.heap.graph import Graph
from stub.targets.heap.layout import WINDOW, align
from stub.targets.heap.roots import find_roots, general_words, stack_pointer
from stub.targets.heap.survey import Survey

_MALLOC_FRAMES = 512


class Leaks(NamedTuple):
    # The addresses of the blocks of each usable size.
    by_size: dict[int, list[int]]
    # How many more are held only by a red zone or a vector register.
    held_by_scratch: int
    # How many more are unreachable in an arena that malloc is changing.
    unjudged: int


class LeakSearch:
    def __init__(self, survey: Survey, progress: Progress) -> None:
        self._survey = survey
        self._memory = survey.memory
        self._progress = progress
        self._graph = Graph(survey.memory, survey.blocks.segments)
        self._unreached = bytearray(b"\1") * (len(self._graph.addresses) + 1)
        self._opaque = [block for segment in survey.blocks.segments for block in segment.opaque]
        self._roots = find_roots(survey)
        spans = [range(s.first, s.end) for s in survey.blocks.segments]
        self._total = sum(s.stop - s.start for s in spans + self._roots.data + self._roots.stacks)
        self._done = 0

    def run(self) -> Leaks:
        self._drop_free_blocks()
        for length in self._graph.read_pointers(self._unreached):
            self._advance(length)
        self._mark_from_roots()
        held_by_scratch = self._mark(self._without_headers(self._roots.scratch))
        unjudged = self._mark_from_malloc() if 1 in self._unreached else 0
        return Leaks(self._group(), held_by_scratch, unjudged)

    def _drop_free_blocks(self) -> None:
        survey, unreached = self._survey, self._unreached
        unreached[0] = 0
        free = set(survey.free_lists).union(
            self._graph.preambles,
            *(arena.free for arena in survey.arenas),
            *(segment.unused for segment in survey.blocks.segments),
        )
        for number in self._graph.numbers(free):
            unreached[number] = 0
        for number in self._graph.numbers(self._opaque):
            unreached[number] = 1

    def _mark_from_roots(self) -> None:
        graph, roots = self._graph, self._roots
        self._mark([*self._opaque, *self._without_headers(roots.registers)])
        for data in self._read(roots.data):
            graph.mark(graph.numbers(graph.candidates(data)), self._unreached)
        for data in self._read(roots.stacks):
            words = self._without_headers(graph.candidates(data))
            graph.mark(graph.numbers(words), self._unreached)

    def _without_headers(self, words: Iterable[int]) -> Iterator[int]:
        """Drop the pointers to headers that malloc leaves: they seem to hold the block before."""
        header, addresses = self._memory.header_size, self._graph.addresses
        following = [word + header for word in words]
        for block, number in zip(following, self._graph.numbers(following), strict=True):
            if not number or addresses[number - 1] != block:
                yield block - header

    def _mark_from_malloc(self) -> int:
        """Mark blocks whose header a thread in malloc points to, and those of a changing arena."""
        survey, memory = self._survey, self._memory
        for thread in survey.activity.inside:
            words = [*general_words(thread), *memory.words(stack_pointer(thread), _MALLOC_FRAMES)]
            self._mark(word + 2 * memory.header_size for word in words)
        changing = [a for a in survey.arenas if survey.activity.is_changing(a)]
        segments = [s for s in survey.blocks.segments if s.arena in changing]
        return self._mark(block for segment in segments for block in segment.blocks)

    def _mark(self, words: Iterable[int]) -> int:
        """Return how many more blocks are reached."""
        before = self._unreached.count(1)
        self._graph.mark(self._graph.numbers(words), self._unreached)
        return before - self._unreached.count(1)

    def _group(self) -> dict[int, list[int]]:
        survey, memory = self._survey, self._memory
        by_size: dict[int, list[int]] = {}
        for block in compress(self._graph.addresses, self._unreached[1:]):
            if not survey.has_cache_mark(block) and (place := survey.blocks.at(block)):
                by_size.setdefault(place.usable_size(memory.word_size), []).append(block)
        return by_size

    def _read(self, spans: Iterable[range]) -> Iterator[bytes]:
        for span in spans:
            for window in range(align(span.start, self._memory.word_size), span.stop, WINDOW):
                length = min(WINDOW, span.stop - window)
                yield self._memory.available(window, length)
                self._advance(length)

    def _advance(self, length: int) -> None:
        self._done += length
        self._progress("Looking for pointers", self._done, self._total)
