"""Keeps guards off the robust locks that threads hold.

The kernel releases such a lock when its thread dies, and SIGKILL gives us no time to open a guard.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from mmap import PROT_READ, PROT_WRITE

from stub.targets import TargetError
from stub.targets.bits import signed
from stub.targets.linux.kernel import libc, procfs, siginfo
from stub.targets.linux.tracee import AddressSpace, Guard, Tracee
from stub.targets.spans import bounds, common, holding, span

_LIST_LIMIT = 2048
_PRIORITY_INHERITING = 1
_WAITERS = 1 << 31
_MOST_SEARCHED = 1 << 20


class RobustLocks:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        # Only a thread that has used an open guard can have taken a lock under it.
        self._users: set[Tracee] = set()

    def note_users(self, tracees: Iterable[Tracee]) -> None:
        self._users.update(tracees)

    def note_all_closed(self) -> None:
        self._users.clear()

    def are_under(self, guard: Guard, is_new: bool) -> bool:
        region = holding(self._space.regions_under_points(), guard.start)
        is_shared = region is not None and region.shared
        if not (guard.denied & PROT_READ or (guard.denied & PROT_WRITE and is_shared)):
            return False
        suspects = (t for t in (self._space.threads if is_new else self._users) if not t.gone)
        return any(_needs(tracee, guard, is_shared) for tracee in suspects)


def _needs(tracee: Tracee, guard: Guard, is_shared: bool) -> bool:
    # The kernel shows neither the list of a 32-bit thread nor that of one which /proc hides.
    if tracee.arch.word_size == siginfo.WORD_SIZE:
        with suppress(OSError):
            used = _walk(tracee, libc.robust_list(tracee.tid))
            return any(common(each, bounds(guard)) for each in used)
    return is_shared and _may_name_owner(tracee, bounds(guard))


def _walk(tracee: Tracee, head: int) -> Iterator[range]:
    """Give the memory that the kernel would use in order to release the thread's locks."""
    word = tracee.arch.word_size
    entry, offset, pending = tracee.read_words(head, 3)
    entries = [pending & ~_PRIORITY_INHERITING] if pending else []
    while (entry := entry & ~_PRIORITY_INHERITING) not in (head, 0) and len(entries) <= _LIST_LIMIT:
        entries.append(entry)
        (entry,) = tracee.read_words(entry, 1)
    for entry in entries:
        yield span(head, 3 * word)
        yield span(entry, word)
        yield span(entry + signed(offset, 8 * word), 4)


def _may_name_owner(tracee: Tracee, addresses: range) -> bool:
    """A lock that is held has its owner's id in it."""
    if len(addresses) > _MOST_SEARCHED:
        return True
    with suppress(TargetError):  # It has gone.
        tid = procfs.own_tid(tracee.tid)
        words = memoryview(tracee.read(addresses.start, len(addresses))).cast("I")
        return not {tid, tid | _WAITERS}.isdisjoint(words)
    return False
