"""What is wrong with a heap, and who probably did it."""

from enum import StrEnum
from typing import NamedTuple

from stub.targets.heap.layout import HeapMemory

# A heap with more damage than this is not searched further.
MOST_DAMAGE = 100


class Kind(StrEnum):
    """The kinds of damage, ordered so that a cause comes before its effects."""

    HEADER = "damaged header"
    DOUBLE_FREE = "double free"
    FREE_LIST = "broken free list"
    AFTER_FREE = "write after free"
    ARENA = "damaged arena"


class Damage(NamedTuple):
    kind: Kind
    block: int | None
    detail: str
    # The word to watch on the next run, and the bad value that it has, if it has one.
    word: int | None = None
    value: int | None = None
    # The block that probably overran.
    culprit: int | None = None


def bad_header(memory: HeapMemory, block: int, culprit: int | None, why: str) -> Damage:
    value = memory.size_word(block)
    detail = f"its size word is {value:#x}, {why}"
    return Damage(Kind.HEADER, block, detail, block - memory.word_size, value, culprit)


def bad_word(memory: HeapMemory, kind: Kind, block: int | None, word: int, detail: str) -> Damage:
    return Damage(kind, block, detail, word, memory.peek(word))
