"""Blocks that have a mapping to themselves. malloc counts them, but keeps no list."""

from collections.abc import Iterator, Sequence
from mmap import PROT_READ

from stub.targets.formats.maps import Region
from stub.targets.heap import Progress, arenas
from stub.targets.heap.damage import Damage, Kind, bad_header
from stub.targets.heap.layout import FLAGS, MAPPED, HeapMemory, align
from stub.targets.heap.segments import Segment
from stub.targets.spans import bounds, holding, subtract

# Larger mappings are mostly a runtime's empty reservations, so they are searched last.
_HUGE = 1 << 30


def is_anonymous(region: Region) -> bool:
    unnamed = not region.path or region.path.startswith((b"[anon:", b"/anon_hugepage"))
    return unnamed and not region.shared


def unclaimed(memory: HeapMemory, segments: Sequence[Segment]) -> list[range]:
    """The readable anonymous memory that is in no segment."""
    spans = [bounds(r) for r in memory.regions if is_anonymous(r) and r.protection & PROT_READ]
    return subtract(spans, [segment.reserved for segment in segments])


def find_mapped(
    memory: HeapMemory, parameters: arenas.Parameters, spans: list[range], progress: Progress
) -> list[Segment]:
    """Look at the start of each page, until malloc's count and total are both met."""
    found: list[Segment] = []
    total = 0
    for span in sorted(spans, key=lambda span: span.stop - span.start > _HUGE):
        page = align(span.start, memory.page_size)
        if found and found[-1].start <= page < found[-1].end:
            page = found[-1].end
        while page < span.stop:
            progress("Looking for mapped blocks", page - span.start, span.stop - span.start)
            if (len(found), total) == (parameters.mapped_blocks, parameters.mapped_bytes):
                return found
            if segment := _mapped_at(memory, page):
                found.append(segment)
                total += segment.end - page
                page = segment.end
            else:
                page += memory.page_size
    return found


def _mapped_at(memory: HeapMemory, page: int) -> Segment | None:
    first = align(page + memory.header_size)
    if not _mapping_size(memory, page, first):
        return None
    # memalign leaves the first header as it was, and writes the true one further on.
    block = next((b for b in _aligned(memory, first) if _mapping_size(memory, page, b)), first)
    end = page + _mapping_size(memory, page, block)
    if not memory.available(end - 1, 1) and not holding(memory.regions, end - 1):
        return None
    segment = Segment(None, page, block, end, end)
    segment.blocks.append(block)
    return segment


def _aligned(memory: HeapMemory, first: int) -> Iterator[int]:
    size = memory.size(first)
    for power in range(5, size.bit_length()):
        block = align(first + memory.smallest, 1 << power)
        if block < first + size:
            yield block


def _mapping_size(memory: HeapMemory, page: int, block: int) -> int:
    """The mapping's size, or 0 unless the block's header says that its mapping starts at `page`."""
    chunk = block - memory.header_size
    header = memory.words(chunk, memory.header_size)
    if len(header) < 2 or header[0] != chunk - page or header[1] & FLAGS != MAPPED:
        return 0
    size = header[0] + header[1] - MAPPED
    return 0 if size % memory.page_size else size


def check_mapped(
    memory: HeapMemory, parameters: arenas.Parameters, segments: Sequence[Segment]
) -> list[Damage]:
    """Compare with malloc's own count. Extra blocks are not damage, only data like a header."""
    mapped = {segment.end: segment for segment in segments if segment.arena is None}
    missing = parameters.mapped_blocks - len(mapped)
    lacking = parameters.mapped_bytes - sum(s.end - s.start for s in mapped.values())
    if missing < 0 or not (missing or lacking):
        return []
    suspects = []
    for span in unclaimed(memory, segments) if missing else ():
        start = span.start
        block = align(start + memory.header_size)
        written = memory.peek(block, -2) or memory.size_word(block)
        exact = span.stop - start == lacking
        if exact or (start in mapped and written):
            culprit = mapped[start].first if start in mapped else None
            suspects.append((0 if exact else 1, block, culprit))
    why = "but malloc counts one more mapped block, and this is its place"
    damage = [bad_header(memory, b, by, why) for _, b, by in sorted(suspects)[:missing]]
    detail = (
        f"malloc counts {parameters.mapped_blocks} mapped blocks of {parameters.mapped_bytes} "
        f"bytes, but sound headers are on {len(mapped)} of {parameters.mapped_bytes - lacking}"
    )
    return damage or [Damage(Kind.HEADER, None, detail)]
