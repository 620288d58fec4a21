"""Holds a live process still, with all of our points out of the way, while it is patched."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from stub.targets import TargetError
from stub.targets.api.abilities import Caller
from stub.targets.api.target import Thread
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.scheduler import Scheduler
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.inject.functions import calling, calling_in_fork
from stub.targets.linux.inject.remote import MAP_FIXED_NOREPLACE, RemoteSyscalls
from stub.targets.linux.points.code.arena import free_gaps
from stub.targets.linux.syscalls.footprint import EVERY_MAPPING
from stub.targets.linux.tracee import Tracee
from stub.targets.spans import EVERYWHERE, PAGE, common, span


class StoppedLinuxProcess:
    def __init__(self, process: LinuxProcess, threads: Sequence[LinuxThread]) -> None:
        self.process = process
        self.threads = threads
        self.write_memory = process.write_memory
        self._tracees = {thread.id: thread.tracee for thread in threads}
        self._injector = process.space_points.injector

    def is_waiting(self, thread: Thread) -> bool:
        return self._tracees[thread.id].was_cut_short()

    def calling(self, thread: Thread) -> AbstractContextManager[Caller]:
        return calling(self._injector, self._disarmed(thread))

    def calling_in_fork(self, thread: Thread) -> AbstractContextManager[Caller]:
        return calling_in_fork(self._injector, self._disarmed(thread))

    def map_code(self, near: int, reach: int) -> int:
        window = range((near - reach + PAGE) & -PAGE, (near + reach) & -PAGE)
        self.process.space.mappings_changed()
        for gap in free_gaps(self.process.regions(), near):
            if free := common(gap, window):
                address = free.start if free.start > near else free.stop - PAGE
                with self._borrow() as remote:
                    rights = mmap.PROT_READ | mmap.PROT_EXEC
                    return remote.map_anonymous(address, PAGE, rights, MAP_FIXED_NOREPLACE)
        raise TargetError(f"no free memory lies within reach of a jump from {near:#x}")

    def unmap_code(self, address: int) -> None:
        with self._borrow() as remote:
            remote.unmap(span(address, PAGE))

    def map_named(self, name: bytes, size: int) -> int:
        """This uses a memfd, because few kernels let anonymous memory have a name."""
        with self._borrow() as remote, self._injector.memory_file(remote, name) as file:
            remote.call("ftruncate", file, size)
            return remote.map_file(0, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file)

    def _disarmed(self, thread: Thread) -> Tracee:
        """The thread gets its triggers back when it is next resumed."""
        self._tracees[thread.id].triggers.arm(())
        return self._tracees[thread.id]

    def _borrow(self) -> AbstractContextManager[RemoteSyscalls]:
        return self._injector.borrow(self._injector.any_thread() or self.threads[0].tracee)


@contextmanager
def stopped(
    inferiors: Inferiors, scheduler: Scheduler, process: LinuxProcess
) -> Iterator[StoppedLinuxProcess]:
    """The threads that the client takes to be running go on at the next `advance`."""
    points, installer = process.space_points, process.space_points.installer
    scheduler.pause(points.space.running())
    threads = [inferiors.threads[each.tid] for each in points.space.threads if not each.gone]
    if process.space_points is not points or not threads:
        raise TargetError(f"process {process.pid} has just exited or called exec")
    for thread in threads:
        if thread.tracee.state.is_running or thread.tracee.in_vfork:
            raise TargetError(f"thread {thread.id.tid} is waiting in vfork")
    installer.claims.replace(threads[0].tracee, EVERY_MAPPING)
    try:
        while not installer.apply():
            scheduler.handle_statuses()
        yield StoppedLinuxProcess(process, threads)
    finally:
        installer.claims.release(threads[0].tracee)
        installer.note_live_patch()
        points.watches.changes([EVERYWHERE])  # None of the changes is the program's doing.
