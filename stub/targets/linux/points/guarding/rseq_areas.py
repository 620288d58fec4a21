"""Keeps guards off the rseq areas, which the kernel writes to whenever it schedules a thread.

glibc keeps a thread's area beside its thread-local data. It is unregistered while that is guarded.
"""

from collections.abc import Collection, Sequence
from mmap import PROT_WRITE

from stub.diagnostics import notify
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.points.code.sections import CriticalSections
from stub.targets.linux.tracee import Guard, Tracee
from stub.targets.spans import overlapping


class RseqAreas:
    def __init__(self, injector: Injector, sections: CriticalSections) -> None:
        self._injector = injector
        self._threads = injector.space.threads
        self._sections = sections

    def without_area(self) -> list[Tracee]:
        return [tracee for tracee in self._threads if tracee.rseq.suspended]

    def threads_under(self, guards: Collection[Guard]) -> list[Tracee]:
        """A running thread whose area we do not know is counted in."""
        ordered = sorted(guards)

        def may_be_under(tracee: Tracee) -> bool:
            is_unknown = tracee.state.is_running and not tracee.rseq.known
            return is_unknown or bool(guards_over(ordered, tracee))

        return [t for t in self._threads if not (t.gone or t.rseq.suspended) and may_be_under(t)]

    def suspend(self, tracee: Tracee) -> None:
        """Raise CallFailed unless the thread can do without its area for a while."""
        if (tracee.rseq.suspended or tracee.rseq.registration()).signature is None:
            raise CallFailed("the page may hold an rseq area, which this kernel does not show")
        if self._sections.exist():
            raise CallFailed("the page holds the area that the restartable sequences need")
        if not tracee.rseq.suspended:
            with self._injector.borrow(tracee) as remote:
                tracee.rseq.suspend(remote.call)

    def restore(self, tracee: Tracee, guards: Sequence[Guard] = ()) -> None:
        """Register a suspended area again, unless it is under one of these sorted guards."""
        if tracee.rseq.suspended and not guards_over(guards, tracee):
            try:
                with self._injector.borrow(tracee) as remote:
                    tracee.rseq.restore(remote.call)
            except CallFailed as error:
                tracee.rseq.give_up()
                notify(f"thread {tracee.tid} has to go on without its rseq area: {error}")


def guards_over(ordered: Sequence[Guard], tracee: Tracee) -> list[Guard]:
    area = (tracee.rseq.suspended or tracee.rseq.registration()).area
    return [guard for guard in overlapping(ordered, area) if guard.denied & PROT_WRITE]
