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
from stub.targets.linux.points.hazards import Hazards
from stub.targets.linux.tracee import Guard, State, Tracee
from stub.targets.spans import PAGE, bounds, common, holding, overlapping


class Guards:
    """A guard that is not closed is slow but sound, because every thread is then stepped."""

    def __init__(self, injector: Injector, hazards: Hazards) -> None:
        self._injector = injector
        self._space = injector.space
        self.hazards = hazards
        # These have been found unsafe, and stay open until the layout is worked out again.
        self.refused: dict[Guard, str] = {}
        # These have been closed before. Each has the rights that /proc/PID/maps does not show.
        self._known: dict[Guard, int] = {}
        # Only a thread that has used an open guard can have taken a lock under it.
        self._users: set[Tracee] = set()
        self._told: set[str] = set()

    def use_layout(self, guards: Collection[Guard]) -> None:
        self.refused = {}
        kept = {*guards, *self._space.closed_guards}
        self._known = {guard: rights for guard, rights in self._known.items() if guard in kept}

    def note_users(self, tracees: Iterable[Tracee]) -> None:
        self._users.update(tracees)

    def are_known(self, guards: Iterable[Guard]) -> bool:
        return all(guard in self._known for guard in guards)

    def depend_on_mappings(self) -> bool:
        """Whether a new mapping could add a hazard: more data, or a library that uses rseq."""
        is_limited = self.hazards.data_limit() is not None
        return is_limited or any(tracee.rseq.suspended for tracee in self._space.threads)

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
        rights = guard.protection | self._known.get(guard, 0)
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
        safe = [guard for guard in guards if self._is_safe(tracee, guard)]
        if safe := self._without_rseq_areas(self._without_robust_locks(safe)):
            with self._refusing(safe), self._injector.borrow(tracee) as remote:
                for guard in safe:
                    with self._refusing([guard]):
                        self._close(remote, guard)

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
            return True
        return False

    def _without_robust_locks(self, guards: Sequence[Guard]) -> list[Guard]:
        free, holders = [], set[Tracee]()
        for guard in guards:
            suspects = self._users if guard in self._known else self._space.threads
            if holding_here := self.hazards.lock_holders(guard, suspects):
                self._tell("a thread holds a robust lock there")
                holders.update(holding_here)
            else:
                free.append(guard)
        others_are_open = len(self._space.closed_guards) + len(guards) < len(self._known)
        self._users = holders | self._users if others_are_open else holders
        return free

    def _close(self, remote: RemoteSyscalls, guard: Guard) -> None:
        if guard not in self._known:
            self._keep_mapping_whole(remote, guard)
            self._known[guard] = self._extra_rights(remote.tracee, guard)
        # A stack grows with the rights of its lowest page, so make it grow past our guard.
        self._space.memory.read(guard.start - 1, 1)
        # A call that fails may have changed some of the pages.
        self._space.note_guard(guard, closed=True)
        try:
            _protect(remote, bounds(guard), guard.protection & ~guard.denied | self._known[guard])
        except CallFailed:
            self._open(remote, guard)
            raise

    def _keep_mapping_whole(self, remote: RemoteSyscalls, guard: Guard) -> None:
        """The pieces of a mapping join again only if it had been written to before it was split."""
        memory, region = self._space.memory, holding(self._space.regions(), guard.start)
        if region is None or region.shared or not guard.protection & PROT_WRITE:
            return
        follows_file = region.path[:1] == b"/" and not procfs.has_own_copy(
            remote.tracee.tid, guard.start
        )
        with suppress(TargetError):  # The page is past the end of its file, or is locked.
            memory.write(guard.start, memory.read(guard.start, 1))
            if follows_file:
                remote.call("madvise", guard.start, PAGE, MADV_DONTNEED)

    def _extra_rights(self, tracee: Tracee, guard: Guard) -> int:
        possible = tracee.arch.extra_rights if guard.protection & PROT_EXEC else ()
        with suppress(TargetError):  # /proc denies us.
            flags = procfs.mapping_flags(tracee.tid, guard.start) if possible else []
            return sum(bits for flag, bits in possible if flag in flags)
        return 0

    # The kernel writes to a thread's rseq area, which glibc keeps beside the thread-local data

    def threads_with_rseq_under(self, guards: Collection[Guard]) -> list[Tracee]:
        """A running thread whose area we do not know is counted in."""
        ordered = sorted(guards)

        def may_be_under(tracee: Tracee) -> bool:
            is_unknown = tracee.state.is_running and not tracee.rseq.known
            return is_unknown or _denies_writes(ordered, tracee.rseq.registration().area)

        threads = self._space.threads
        return [t for t in threads if not (t.gone or t.rseq.suspended) and may_be_under(t)]

    def _without_rseq_areas(self, guards: Sequence[Guard]) -> list[Guard]:
        """Unregister the areas that are under the guards, and return the guards that may close."""
        in_the_way = self.threads_with_rseq_under(guards) if guards else []
        if any(each.state.is_running or each.state is State.SYSCALL_EVENT for each in in_the_way):
            return []
        suspended = [each for each in self._space.threads if each.rseq.suspended]
        for tracee in in_the_way + suspended:
            area = (tracee.rseq.suspended or tracee.rseq.registration()).area
            if over := [guard for guard in guards if _denies_writes([guard], area)]:
                with self._refusing(over):
                    self._suspend_rseq(tracee)
        return [guard for guard in guards if guard not in self.refused]

    def _suspend_rseq(self, tracee: Tracee) -> None:
        self.hazards.check_rseq(tracee.rseq.suspended or tracee.rseq.registration())
        if not tracee.rseq.suspended:
            with self._injector.borrow(tracee) as remote:
                tracee.rseq.suspend(remote.call)

    def restore_rseq(self, tracee: Tracee, guards: Sequence[Guard] = ()) -> None:
        """Register a suspended area again, unless one of these sorted guards may close over it."""
        closing = [guard for guard in guards if guard not in self.refused]
        if tracee.rseq.suspended and not _denies_writes(closing, tracee.rseq.suspended.area):
            try:
                with self._injector.borrow(tracee) as remote:
                    tracee.rseq.restore(remote.call)
            except CallFailed as error:
                tracee.rseq.give_up()
                notify(f"thread {tracee.tid} has to go on without its rseq area: {error}")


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


def _denies_writes(guards: Sequence[Guard], area: range) -> bool:
    return any(guard.denied & PROT_WRITE for guard in overlapping(guards, area))
