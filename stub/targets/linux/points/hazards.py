"""Reasons not to close a guard: the kernel would trip over it, or it might not open again."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

from stub.targets.bits import signed
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import libc, procfs
from stub.targets.linux.points.sections import SIGNATURE_SIZE, CriticalSections
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Guard, Tracee
from stub.targets.linux.tracee.rseq import Registration
from stub.targets.spans import PAGE, bounds, common, holding, span

_ROBUST_LIST_LIMIT = 2048
_PRIORITY_INHERITING = 1


class Hazards:
    """Ask just before closing. Guards are open during each call that can change an answer."""

    def __init__(
        self, injector: Injector, background: BackgroundUsers, sections: CriticalSections
    ) -> None:
        self._injector = injector
        self._space = injector.space
        self._background = background
        self._sections = sections
        # These hold until `forget`: the rights that were given back in a trial, and the limit.
        self._regained: set[tuple[int, int]] = set()
        self._data_limit: list[int | None] = []
        self._knows_selectors = False

    def forget(self) -> None:
        self._regained, self._data_limit, self._knows_selectors = set(), [], False

    def data_limit(self) -> int | None:
        self._data_limit = self._data_limit or [procfs.data_limit(self._space.live_tid())]
        return self._data_limit[0]

    def check(self, tracee: Tracee, guard: Guard) -> None:
        """Raise CallFailed, with the reason, if the guard must stay open."""
        if guard.denied & ~PROT_EXEC and (user := self._background.obeying_rights()):
            raise CallFailed(f"the program uses {user}, whose work a guard would make fail")
        if guard.denied & PROT_WRITE and self._exceeds_data_limit(tracee):
            raise CallFailed("the program is over its RLIMIT_DATA, so the guard would not open")
        if guard.denied & PROT_READ and any(a in bounds(guard) for a in self._kernel_reads(guard)):
            raise CallFailed("the kernel must be able to read that page at any time")
        if guard.protection & PROT_EXEC and guard[2:] not in self._regained:
            self._try_regaining(tracee, guard)

    def _exceeds_data_limit(self, tracee: Tracee) -> bool:
        """The kernel counts a page that becomes writable again as new data."""
        if (limit := self.data_limit()) is None:
            return False
        used = 1024 * int(procfs.status(tracee.tid)[b"VmData"].split()[0])
        closed = (g for g in self._space.closed_guards if g.denied & PROT_WRITE)
        return used + sum(len(bounds(guard)) for guard in closed) > limit

    def _kernel_reads(self, guard: Guard) -> Iterator[int]:
        confinement = self._injector.confinement
        for tracee in () if self._knows_selectors else self._space.threads:
            if tracee.state.is_stopped:
                confinement.learn_of(tracee)
        self._knows_selectors = True
        yield from confinement.selectors()
        for section in self._sections.near(guard.start):
            yield from (section.descriptor, section.abort - SIGNATURE_SIZE)

    def _try_regaining(self, tracee: Tracee, guard: Guard) -> None:
        """PR_SET_MDWE, seccomp and security modules let the right to execute go, but not return."""
        with self._injector.borrow(tracee) as remote:
            page = remote.map_anonymous(0, PAGE, guard.protection & ~guard.denied)
            try:
                remote.call("mprotect", page, PAGE, guard.protection)
            except CallFailed as error:
                raise CallFailed(f"the page could not be made executable again: {error}") from None
            finally:
                remote.unmap(span(page, PAGE))
        self._regained.add(guard[2:])

    def check_rseq(self, registration: Registration) -> None:
        """Raise CallFailed unless a thread can do without its rseq area for a while."""
        if registration.signature is None:
            raise CallFailed("the page may hold an rseq area, which this kernel does not show")
        if self._sections.exist():
            raise CallFailed("the page holds the area that the restartable sequences need")

    def lock_holders(self, guard: Guard, tracees: Iterable[Tracee]) -> list[Tracee]:
        """Return the threads whose robust locks the guard would keep the kernel from releasing.

        The kernel does that when a thread dies, and SIGKILL gives us no time to open anything.
        """
        region = holding(self._space.regions(), guard.start)
        if not (
            guard.denied & PROT_READ or (guard.denied & PROT_WRITE and region and region.shared)
        ):
            return []
        return [t for t in tracees if any(common(each, bounds(guard)) for each in _robust_list(t))]


def _robust_list(tracee: Tracee) -> Iterator[range]:
    """Give the memory that the kernel would use in order to release the thread's locks."""
    word, head = tracee.arch.word_size, 0
    with suppress(OSError):  # The thread has gone, or is hidden from us.
        head = libc.robust_list(tracee.tid)
    if not head:
        return
    entry, offset, pending = tracee.read_words(head, 3)
    entries = [pending & ~_PRIORITY_INHERITING] if pending else []
    while (entry := entry & ~_PRIORITY_INHERITING) not in (head, 0):
        if len(entries) > _ROBUST_LIST_LIMIT:
            break
        entries.append(entry)
        (entry,) = tracee.read_words(entry, 1)
    for entry in entries:
        yield from (
            span(head, 3 * word),
            span(entry, word),
            span(entry + signed(offset, 8 * word), 4),
        )
