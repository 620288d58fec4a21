"""What the heap has at one address."""

from enum import StrEnum
from typing import NamedTuple

from stub.targets.heap.survey import Survey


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
