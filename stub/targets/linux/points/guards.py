"""Closes and opens page guards, by having a thread of the process call `mprotect`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from mmap import PROT_WRITE

from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import CallFailed
from stub.targets.linux.tracee import Guard, State, Tracee
from stub.targets.spans import overlapping


def open_guards(injector: Injector, guards: Collection[Guard]) -> None:
    if not (guards and (tracee := injector.any_thread())):
        return
    with injector.borrow(tracee, to_undo=True) as remote:
        for guard in guards:
            with suppress(CallFailed):  # The pages are no longer mapped.
                remote.call("mprotect", guard.start, guard.end - guard.start, guard.protection)
            # This comes last, so that the guard is tried again after any other error.
            injector.space.note_guard(guard, closed=False)


def close_guards(injector: Injector, guards: Collection[Guard]) -> None:
    """Guards stay open, which is slow but sound, until a thread can make calls for us."""
    if not (guards and (tracee := injector.injectable_thread())):
        return
    in_the_way = threads_with_rseq_under(injector, guards)
    if any(each.state.is_running or each.state is State.SYSCALL_EVENT for each in in_the_way):
        return
    for other in in_the_way:
        with injector.borrow(other) as remote:
            other.rseq.suspend(remote.call)
    with injector.borrow(tracee) as remote:
        for guard in guards:
            # A stack grows with the rights of its lowest page, so make it grow past our guard.
            injector.space.memory.read(guard.start - 1, 1)
            rights = guard.protection & ~guard.denied
            remote.call("mprotect", guard.start, guard.end - guard.start, rights)
            injector.space.note_guard(guard, closed=True)


def threads_with_rseq_under(injector: Injector, guards: Collection[Guard]) -> list[Tracee]:
    """A running thread whose area we do not know is counted in."""
    ordered = sorted(guards)

    def may_be_under(tracee: Tracee) -> bool:
        is_unknown = tracee.state.is_running and not tracee.rseq.known
        return is_unknown or _denies_writes(ordered, tracee.rseq.registration().area)

    threads = injector.space.threads
    return [t for t in threads if not (t.gone or t.rseq.suspended) and may_be_under(t)]


def restore_rseq(injector: Injector, tracee: Tracee, guards: Sequence[Guard] = ()) -> None:
    """Register a suspended area again, unless it is under one of these sorted guards."""
    if tracee.rseq.suspended and not _denies_writes(guards, tracee.rseq.suspended.area):
        with suppress(CallFailed), injector.borrow(tracee) as remote:
            tracee.rseq.restore(remote.call)


def _denies_writes(guards: Sequence[Guard], area: range) -> bool:
    return any(guard.denied & PROT_WRITE for guard in overlapping(guards, area))
