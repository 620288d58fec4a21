"""Who a thread in a futex call is waiting for, read from the C library's own structures."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from stub.targets import TargetError, futex
from stub.targets.api.activity import BlockedCall
from stub.targets.loader.memory import Memory

_WAITERS, _TID = 1 << 31, (1 << 30) - 1
_MAX_TID = 1 << 22
# glibc: the lock word of a contended mutex, and bits of its kind.
_CONTENDED = 2
_RECURSIVE, _ROBUST, _KNOWN_KINDS = 1, 0x10, 0x3F3
# musl: the bits of the type, which precedes the lock word, that make a mutex record its owner.
_MUSL_OWNED, _MUSL_TYPES = 0x7, 0x8F


class Wait(NamedTuple):
    kind: Literal["mutex", "join", "futex"]
    address: int
    # The owner of the mutex, or the thread to be joined, by the id that the program knows.
    holder: int | None
    timed: bool


def futex_wait(memory: Memory, call: BlockedCall, tids: Mapping[int, int]) -> Wait | None:
    """Work out what a futex call waits for. The keys of `tids` are the program's thread ids."""
    if not (call.name in ("futex", "futex_time64") and call.arguments):
        return None
    address, flags, value, timeout = call.arguments[:4]
    operation, value, timed = flags & futex.OPERATION, value & 0xFFFFFFFF, bool(timeout)
    with suppress(TargetError):
        (word,) = memory.unpack("I", address)
        if operation in futex.LOCKS:
            return Wait("mutex", address, word & _TID or None, timed)
        if operation not in futex.PLAIN_WAITS:
            return None
        if word == value and (owner := _mutex_owner(memory, address, word)):
            return Wait("mutex", address, owner, timed)
        # The kernel clears a thread's id in this word when it exits, and wakes it as shared.
        if word == value and value in tids and not flags & futex.PRIVATE:
            return Wait("join", address, value, timed)
    return Wait("futex", address, None, timed)


def _mutex_owner(memory: Memory, address: int, word: int) -> int | None:
    """Any word can be a futex, so name an owner only if every field looks like a mutex's."""
    count, owner, users, kind = memory.unpack("IIII", address + 4)
    if memory.word_size == 4:
        users, kind = kind, users
    is_glibc = 0 < users < _MAX_TID and not kind & ~_KNOWN_KINDS
    if word == _CONTENDED:
        fits = is_glibc and bool(count) == (kind & 3 == _RECURSIVE) and owner < _MAX_TID
        return owner if fits else None
    if not word & _WAITERS or word & _TID >= _MAX_TID:
        return None
    (musl_type,) = memory.unpack("I", address - 4)
    is_musl = musl_type & _MUSL_OWNED and not musl_type & ~_MUSL_TYPES
    return word & _TID if (is_glibc and kind & _ROBUST) or is_musl else None


def cycles(waits_for: Mapping[int, int]) -> list[list[int]]:
    """Find the cycles of threads that wait for one another. Each starts at its lowest id."""
    found, seen = [], set()
    for thread in waits_for:
        path = []
        while thread in waits_for and thread not in seen:
            seen.add(thread)
            path.append(thread)
            thread = waits_for[thread]
        if thread in path:
            ring = path[path.index(thread) :]
            first = ring.index(min(ring))
            found.append(ring[first:] + ring[:first])
    return found
