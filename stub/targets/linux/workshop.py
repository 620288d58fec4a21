"""Holds a live process still, with all our points out of the way, while it is worked on."""

import mmap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from stub.targets import TargetError
from stub.targets.api.abilities import Caller
from stub.targets.api.target import Thread
from stub.targets.linux.calling import calling
from stub.targets.linux.control import RunControl
from stub.targets.linux.injection import Injector, injecting
from stub.targets.linux.points import triggers, watches
from stub.targets.linux.points.arena import MAP_FIXED_NOREPLACE, free_gaps
from stub.targets.linux.points.footprint import EVERY_MAPPING
from stub.targets.linux.process import LinuxProcess
from stub.targets.linux.rehearsal import rehearsing
from stub.targets.linux.scratch import map_anonymous, map_file, memory_file
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import EVERYWHERE, PAGE, common


class LinuxWorkshop:
    def __init__(self, process: LinuxProcess) -> None:
        self.process = process
        self.threads = [thread for thread in process.space.threads if not thread.gone]
        self._space = process.space
        self.write_memory = process.write_memory

    def is_waiting(self, thread: Thread) -> bool:
        return self._own(thread).was_cut_short()

    def calling(self, thread: Thread) -> AbstractContextManager[Caller]:
        return calling(self._disarmed(thread))

    def calling_in_fork(self, thread: Thread) -> AbstractContextManager[Caller]:
        return rehearsing(self._disarmed(thread))

    def map_code(self, near: int, reach: int) -> int:
        window = range((near - reach + PAGE) & -PAGE, (near + reach) & -PAGE)
        with self._injecting() as injector:
            for gap in free_gaps(self._space.regions(), near):
                if free := common(gap, window):
                    address = free.start if free.start > near else free.stop - PAGE
                    rights = mmap.PROT_READ | mmap.PROT_EXEC
                    return map_anonymous(injector, address, PAGE, rights, MAP_FIXED_NOREPLACE)
        raise TargetError(f"no free memory lies within reach of a jump from {near:#x}")

    def unmap_code(self, address: int) -> None:
        with self._injecting() as injector:
            injector.call("munmap", address, PAGE)

    def map_named(self, name: bytes, size: int) -> int:
        """A memfd, because few kernels let anonymous memory have a name."""
        with self._injecting() as injector, memory_file(injector, name) as file:
            injector.call("ftruncate", file, size)
            return map_file(injector, 0, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file)

    def _own(self, thread: Thread) -> LinuxThread:
        return self._space.tracer.threads[thread.id.tid]

    def _disarmed(self, thread: Thread) -> LinuxThread:
        """It gets its triggers back when it is next started."""
        own = self._own(thread)
        triggers.arm(own, (), use_perf=False)
        self._space.mappings_may_change()
        return own

    @contextmanager
    def _injecting(self) -> Iterator[Injector]:
        self._space.mappings_may_change()
        try:
            with injecting(self._space.borrowable_thread() or self.threads[0]) as injector:
                yield injector
        finally:
            self._space.mappings_may_change()


@contextmanager
def workshop(control: RunControl, process: LinuxProcess) -> Iterator[LinuxWorkshop]:
    """Threads that the client takes to be running go on at the next `advance`."""
    space = process.space
    control.pause([thread for thread in space.threads if thread.running])
    shop = LinuxWorkshop(process)
    if process.space is not space or not shop.threads:
        raise TargetError(f"process {process.pid} has just exited or called exec")
    for thread in shop.threads:
        if thread.running or thread.vfork_child:
            raise TargetError(f"thread {thread.tid} is waiting in vfork")
    space.cover.claim(shop.threads[0], EVERY_MAPPING.claims)
    try:
        while not space.cover.settle():
            control.handle_statuses()
        yield shop
    finally:
        space.cover.release(shop.threads[0])
        space.cover.forget_jumps()
        space.layout_is_stale = True
        space.libraries_changed()
        watches.changes(space, space.planner.watches, [EVERYWHERE])  # none is the program's doing
