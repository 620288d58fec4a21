"""Reasons not to close a guard: the kernel would trip over it, or it might not open again."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import libc, procfs
from stub.targets.linux.points.code.sections import SIGNATURE_SIZE, CriticalSections
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Guard, Tracee
from stub.targets.spans import PAGE, bounds, span

_QUERY, _READ_IMPLIES_EXEC = 0xFFFFFFFF, 0x400000


class _Facts:
    """Each is found when it is first needed. For some, a thread must be able to make calls."""

    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self._space = injector.space
        # These pairs of a protection and what it was denied have been given back in a trial.
        self.regained: set[tuple[int, int]] = set()

    @cached_property
    def data_limit(self) -> int | None:
        return procfs.data_limit(self._space.live_tid())

    @cached_property
    def refusal_of_calls(self) -> str:
        """Whichever thread needs a guard opened may be the only one at hand to open it."""
        return self._injector.confinement.refusal_among(self._space.threads)

    @cached_property
    def other_sharer(self) -> int | None:
        """A process that has been attached to separately knows nothing of these guards either."""
        tid, ours = self._space.live_tid(), {n for t in self._space.threads for n in (t.pid, t.tid)}
        others = (pid for pid in procfs.process_ids() if pid not in ours)
        return next((pid for pid in others if libc.share_memory(tid, pid)), None)

    @cached_property
    def read_implies_exec(self) -> bool:
        tracee = self._injector.injectable_thread()
        assert tracee
        with suppress(CallFailed), self._injector.borrow(tracee) as remote:
            return bool(remote.call("personality", _QUERY) & _READ_IMPLIES_EXEC)
        return False  # A filter that forbids asking forbids setting it too.


class Hazards:
    """Ask just before closing. Guards are open during each call that can change an answer."""

    def __init__(
        self, injector: Injector, background: BackgroundUsers, sections: CriticalSections
    ) -> None:
        self._injector = injector
        self._space = injector.space
        self._background = background
        self._sections = sections
        self._facts: _Facts | None = None

    def forget(self) -> None:
        self._facts = None

    def facts(self) -> _Facts:
        self._facts = self._facts or _Facts(self._injector)
        return self._facts

    def check(self, tracee: Tracee, guard: Guard) -> None:
        """Raise CallFailed, with the reason, if the guard must stay open."""
        if reason := self.facts().refusal_of_calls or next(self._reasons(tracee, guard), ""):
            raise CallFailed(reason)
        rights = guard.protection, guard.denied
        if guard.protection & PROT_EXEC and rights not in self.facts().regained:
            self._try_regaining(tracee, guard)
            self.facts().regained.add(rights)

    def _reasons(self, tracee: Tracee, guard: Guard) -> Iterator[str]:
        facts = self.facts()
        if guard.denied & ~PROT_EXEC and (user := self._background.obeying_rights()):
            yield f"the program uses {user}, whose work a guard would make fail"
        if facts.other_sharer:
            yield f"process {facts.other_sharer} runs in the same memory, and would die on a guard"
        if guard.denied & PROT_WRITE and self._exceeds_data_limit(tracee, facts.data_limit):
            yield "the program is over its RLIMIT_DATA, so the guard would not open"
        if guard.denied & PROT_READ and any(a in bounds(guard) for a in self._kernel_reads(guard)):
            yield "the kernel must be able to read that page at any time"
        rights = (guard.protection, guard.protection & ~guard.denied)
        if (
            any(r & (PROT_READ | PROT_EXEC) == PROT_READ for r in rights)
            and facts.read_implies_exec
        ):
            yield "the program's personality makes every readable page executable"

    def _exceeds_data_limit(self, tracee: Tracee, limit: int | None) -> bool:
        """The kernel counts a page that becomes writable again as new data."""
        if limit is None:
            return False
        used = 1024 * int(procfs.status(tracee.tid)[b"VmData"].split()[0])
        closed = (g for g in self._space.closed_guards if g.denied & PROT_WRITE)
        return used + sum(len(bounds(guard)) for guard in closed) > limit

    def _kernel_reads(self, guard: Guard) -> Iterator[int]:
        yield from self._injector.confinement.selectors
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
