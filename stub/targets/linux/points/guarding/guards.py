"""Closes and opens page guards, by having a thread of the process call `mprotect`."""

import resource
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from mmap import MADV_DONTNEED, PROT_EXEC, PROT_WRITE

from stub.diagnostics import notify
from stub.targets import TargetError
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import RemoteSyscalls
from stub.targets.linux.kernel import procfs
from stub.targets.linux.points.code.sections import CriticalSections
from stub.targets.linux.points.guarding.hazards import Hazards
from stub.targets.linux.points.guarding.robust import RobustLocks
from stub.targets.linux.points.guarding.rseq_areas import RseqAreas, guards_over
from stub.targets.linux.syscalls.background import BackgroundUsers
from stub.targets.linux.tracee import Guard, State, Tracee
from stub.targets.spans import PAGE, bounds, common, holding, overlapping


class Guards:
    """A guard that is not closed is slow but sound, because every thread is then stepped."""

    def __init__(
        self, injector: Injector, background: BackgroundUsers, sections: CriticalSections
    ) -> None:
        self._injector = injector
        self._space = injector.space
        self.hazards = Hazards(injector, background, sections)
        self.locks = RobustLocks(self._space)
        self.rseq = RseqAreas(injector, sections)
        # These have been found unsafe, and stay open until the layout is worked out again.
        self.refused: dict[Guard, str] = {}
        # These are no longer wanted, but would not open. They are served like the others.
        self._stuck: set[Guard] = set()
        # The mapping under each of these is ready to be split, and has the rights given here
        # besides those that /proc/PID/maps shows.
        self._prepared: dict[Guard, int] = {}
        self._told: set[str] = set()

    def use_layout(self, guards: Collection[Guard]) -> None:
        self.refused = {}
        kept = {*guards, *self._space.closed_guards}
        self._prepared = {g: rights for g, rights in self._prepared.items() if g in kept}

    def note_remap(self, addresses: range) -> None:
        for guard in self._prepared.keys() - self._space.closed_guards:
            if common(bounds(guard), addresses):
                del self._prepared[guard]

    def are_prepared(self, guards: Iterable[Guard]) -> bool:
        return all(guard in self._prepared for guard in guards)

    def that_may_close(self, guards: Iterable[Guard]) -> list[Guard]:
        return [guard for guard in guards if guard not in self.refused]

    def depend_on_mappings(self) -> bool:
        """Whether a new mapping could add a hazard: more data, or a library that uses rseq."""
        return self.hazards.facts().data_limit is not None or bool(self.rseq.without_area())

    def keep(self, stuck: Iterable[Guard]) -> None:
        self._stuck.update(stuck)

    def were_stuck(self, guards: Iterable[Guard]) -> bool:
        return not self._stuck.isdisjoint(guards)

    def stuck(self) -> set[Guard]:
        self._stuck &= self._space.closed_guards
        return self._stuck

    # Opening

    def open(self, guards: Collection[Guard]) -> None:
        """Raise TargetError if one has to stay closed."""
        if not (guards and (tracee := self._injector.any_thread())):
            return
        try:
            with self._injector.borrow(tracee) as remote:
                for guard in guards:
                    self._open(remote, guard)
        except CallFailed as error:
            left = ", ".join(g.describe() for g in guards if g in self._space.closed_guards)
            raise TargetError(f"cannot open {left}: {error}") from None

    def _open(self, remote: RemoteSyscalls, guard: Guard) -> None:
        rights = guard.protection | self._prepared.get(guard, 0)
        try:
            _protect(remote, bounds(guard), rights)
        except CallFailed:
            # Some of the pages may have been unmapped, or the limit lowered from outside.
            closed = guard.protection & ~guard.denied
            regions = overlapping(self._space.actual_regions(), bounds(guard))
            with _data_limit_raised(remote.tracee.pid):
                for region in (each for each in regions if each.protection == closed):
                    _protect(remote, common(bounds(region), bounds(guard)), rights)
        self._space.note_guard(guard, closed=False)

    # Closing

    def close(self, guards: Collection[Guard]) -> None:
        """Close those that are safe, once a thread can make calls for us."""
        if not (guards and (tracee := self._injector.injectable_thread())):
            return
        safe = [guard for guard in sorted(guards) if self._is_safe(tracee, guard)]
        if safe := self._without_rseq_areas(safe):
            with self._refusing(safe), self._injector.borrow(tracee) as remote:
                for guard in safe:
                    with self._refusing([guard]):
                        self._close(remote, guard)
        if self._space.closed_guards.issuperset(self._prepared):
            self.locks.note_all_closed()

    @contextmanager
    def _refusing(self, guards: Sequence[Guard]) -> Iterator[None]:
        try:
            yield
        except CallFailed as error:
            self.refused.update(dict.fromkeys(guards, str(error)))
            self._tell(str(error))

    def _tell(self, reason: str) -> None:
        if reason not in self._told:
            self._told.add(reason)
            notify(f"cannot guard a page, so the program will be stepped, which is slow: {reason}")

    def _is_safe(self, tracee: Tracee, guard: Guard) -> bool:
        with self._refusing([guard]):
            self.hazards.check(tracee, guard)
            if not self.locks.are_under(guard, is_new=guard not in self._prepared):
                return True
            self._tell("a thread holds a robust lock there")  # That passes, so it is no refusal.
        return False

    def _without_rseq_areas(self, guards: Sequence[Guard]) -> list[Guard]:
        """Unregister the areas that are under sorted guards, and return those that may close."""
        in_the_way = self.rseq.threads_under(guards) if guards else []
        if any(each.state.is_running or each.state is State.SYSCALL_EVENT for each in in_the_way):
            return []
        for tracee in in_the_way + self.rseq.without_area():
            if over := guards_over(guards, tracee):
                with self._refusing(over):
                    self.rseq.suspend(tracee)
        return self.that_may_close(guards)

    def _close(self, remote: RemoteSyscalls, guard: Guard) -> None:
        if guard not in self._prepared:
            self._keep_mapping_whole(remote, guard)
            self._prepared[guard] = self._extra_rights(remote.tracee, guard)
        # A stack grows with the rights of its lowest page, so make it grow past our guard.
        self._space.memory.read(guard.start - 1, 1)
        # A call that fails may have changed some of the pages.
        self._space.note_guard(guard, closed=True)
        try:
            _protect(
                remote, bounds(guard), guard.protection & ~guard.denied | self._prepared[guard]
            )
        except CallFailed:
            self._open(remote, guard)
            raise

    def _keep_mapping_whole(self, remote: RemoteSyscalls, guard: Guard) -> None:
        """The pieces of a mapping join again only if it had been written to before it was split."""
        memory, region = self._space.memory, holding(self._space.regions(), guard.start)
        if region is None or region.shared or not guard.protection & PROT_WRITE:
            return
        is_file = region.path[:1] == b"/"
        if is_file and not procfs.follows_file(remote.tracee.tid, guard.start):
            return
        with suppress(TargetError):  # The page is past the end of its file, or is locked.
            memory.write(guard.start, memory.read(guard.start, 1))
            if is_file:
                remote.call("madvise", guard.start, PAGE, MADV_DONTNEED)

    def _extra_rights(self, tracee: Tracee, guard: Guard) -> int:
        possible = tracee.arch.extra_rights if guard.protection & PROT_EXEC else ()
        with suppress(TargetError):  # /proc denies us.
            flags = procfs.mapping_flags(tracee.tid, guard.start) if possible else []
            return sum(bits for flag, bits in possible if flag in flags)
        return 0


def _protect(remote: RemoteSyscalls, addresses: range, rights: int) -> None:
    remote.call("mprotect", addresses.start, len(addresses), rights)


@contextmanager
def _data_limit_raised(pid: int) -> Iterator[None]:
    limits = None
    with suppress(OSError):  # It takes privilege to raise the hard limit, or another user's.
        limits = resource.prlimit(pid, resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (limits[1], limits[1]))
        resource.prlimit(pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    try:
        yield
    finally:
        if limits:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_DATA, limits)
