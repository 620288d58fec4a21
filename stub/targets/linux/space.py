"""One address space and all that trapline has put in it. A vfork child shares its parent's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from mmap import PROT_EXEC
from typing import TYPE_CHECKING

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.formats.maps import Region
from stub.targets.linux import procfs
from stub.targets.linux.injection import CallFailed, can_inject_freely, injecting
from stub.targets.linux.memory import Memory
from stub.targets.linux.options import Options
from stub.targets.linux.points import watches
from stub.targets.linux.points.cover import Cover
from stub.targets.linux.points.layout import is_shared, unguarded
from stub.targets.linux.points.pads import Pads
from stub.targets.linux.points.planner import Planner
from stub.targets.linux.points.records import Record
from stub.targets.linux.points.supervisor import Supervisor
from stub.targets.linux.points.traps import Traps
from stub.targets.linux.ranges import RangeRuns
from stub.targets.linux.sandbox import Sandboxes
from stub.targets.linux.scratch import Scratch
from stub.targets.linux.thread import LinuxThread, Place
from stub.targets.linux.tracer import Tracer
from stub.targets.spans import holding, overlapping, span

if TYPE_CHECKING:
    from stub.targets.linux.tracing.collector import Collector

_SEARCHED_FOR_SYSCALL = 1 << 22


class AddressSpace:
    def __init__(self, tracer: Tracer, options: Options, arch: Architecture, tid: int) -> None:
        self.tracer = tracer
        self.options = options
        self.arch = arch
        self.threads: dict[LinuxThread, None] = {}
        self.memory = Memory(tid)
        self.traps = Traps(self.memory)
        self.read = self.traps.read
        self.scratch = Scratch()
        self.sandboxes = Sandboxes()
        self.pads = Pads(self)
        self.ranges = RangeRuns(self)
        self.planner = Planner(self)
        self.cover = Cover(self)
        self.supervisor = Supervisor(self)
        self.collector: Collector | None = None  # of the latest trace
        self.layout_is_stale = False
        # Whether every system call must be seen, for the sake of the points.
        self.traced = False
        self.minds_sigtrap = False  # the program has an action for it, and our triggers force it
        self._regions: list[Region] = []
        self._regions_are_fresh = False
        self._syscall_instruction = 0

    def write(self, address: int, data: bytes) -> None:
        """For the client, whose writes hit no watchpoint."""
        self.store(address, data)
        watches.changes(self, self.planner.watches, [span(address, len(data))])

    def store(self, address: int, data: bytes) -> None:
        """Write under the traps. A pad that has copied these bytes is taken out of use."""
        for patch in overlapping(self.cover.layout.patches, span(address, len(data))):
            if patch.pad and patch.start in self.traps.planted:
                self.stop_user_code()
                self.traps.lift(patch.start)
                self.layout_is_stale = True
        self.traps.write(address, data)

    def holds_own_trap(self, address: int) -> bool:
        """Whether the program's own instruction there is a trap."""
        return self.arch.is_trap(self.read(address, 4))

    def regions(self) -> Sequence[Region]:
        """The mappings, with the rights that the program gave them."""
        if not self._regions_are_fresh:
            self._regions = procfs.regions(self._live_thread().tid)
            if self.cover.closed:
                self._regions = unguarded(self._regions, sorted(self.cover.closed))
            self._regions_are_fresh = self.traced or not self.tracer.running
        return self._regions

    def regions_around_code(self, address: int) -> Sequence[Region]:
        """The mappings, perhaps from before the last run: a file's code seldom moves."""
        region = holding(self._regions, address)
        is_code = region and region.protection & PROT_EXEC and region.path.startswith(b"/")
        return self._regions if is_code else self.regions()

    def is_shared_code(self, address: int) -> bool:
        region = holding(regions := self.regions_around_code(address), address)
        return region is not None and is_shared(region, regions)

    def mappings_may_change(self) -> None:
        self._regions_are_fresh = False

    def runs_unobserved(self) -> None:
        """Threads are about to make calls that we will not see."""
        self._regions_are_fresh = False
        self.cover.rseq.may_have_moved()
        self.sandboxes.may_have_changed()

    def libraries_changed(self) -> None:
        self._regions, self._regions_are_fresh = [], False
        self.planner.drop_unloaded()

    def refresh(self, for_one_step: bool = False) -> None:
        """Before threads run: follow up on what the client and the program have changed."""
        if self.ranges.runs:
            self.ranges.end_finished()
        if not self.planner.commit(self.layout_is_stale, for_one_step):
            return
        self.layout_is_stale = False
        self.cover.lay_out_again()
        self.traced = (
            any(map(self._needs_calls, self.planner.in_software))
            or (self.options.kernel_writes and bool(self.planner.watches))
            or (self.minds_sigtrap and bool(self.planner.triggers))
        )

    def _needs_calls(self, record: Record) -> bool:
        return record.mechanism == "guard" or (self.options.rewrites and record.may_be_rewritten)

    def stop_free_runners(self) -> None:
        self.tracer.pause([t for t in self.tracer.running if t in self.threads and not t.leashed])

    def stop_user_code(self) -> None:
        """Leave running only the threads that are in a call whose exit we will see."""
        self.tracer.pause(self.in_user_code())

    def in_user_code(self) -> list[LinuxThread]:
        running = (thread for thread in self.tracer.running if thread in self.threads)
        return [t for t in running if t.place not in (Place.ENTRY, Place.MIDWAY)]

    def inherit(self, parent: LinuxThread, child: LinuxThread) -> None:
        """Account for what a fork has copied. Guards were open, and scratch is not copied."""
        origin = parent.process.space
        self.traps.inherit(origin.traps)
        self.pads.inherit(origin.pads)
        self.planner.inherit(origin.planner)
        if registration := origin.cover.rseq.suspended.get(parent):
            self.cover.rseq.suspended[child] = registration
        self.layout_is_stale = True

    def forget(self, thread: LinuxThread) -> None:
        self.threads.pop(thread, None)
        self.supervisor.forget(thread)
        self.ranges.end(thread)
        if self.collector:
            self.collector.stepping.pop(thread, None)
        self.sandboxes.forget(thread)
        self.cover.rseq.forget(thread)
        if not self.threads:
            self.memory.close()

    def release(self) -> None:
        """Take out everything of ours. All threads must be stopped."""
        self.planner.withdraw_all()
        self.cover.take_out_all()
        for thread in list(self.cover.rseq.suspended):
            self.cover.rseq.restore(thread)
        if self.collector:
            self.collector.abandon()
        self.unmap_scratch()
        self.unmap_pads()

    def unmap_pads(self) -> None:
        if self.pads.arena.mapped and (borrowed := self.borrowable_thread()):
            self.pads.unmap(borrowed)

    def unmap_scratch(self) -> None:
        if self.scratch.has_free_blocks and (thread := self.borrowable_thread()):
            with suppress(CallFailed), injecting(thread) as injector:
                self.scratch.unmap_free_blocks(injector)

    def borrowable_thread(self) -> LinuxThread | None:
        """The stopped thread that is fittest to make a system call for us."""
        fallback = None
        # Our call would wipe out what the kernel can tell us of a stop that is yet to be seen to.
        unheard = {thread for thread, _ in self.tracer.unhandled}
        for thread in self.threads:
            if not (thread.running or thread.gone or thread.vfork_child or thread in unheard):
                if can_inject_freely(thread):
                    return thread
                fallback = thread
        return fallback

    def syscall_instruction(self) -> int:
        """The address of a system call instruction that can be run, so that we write no code."""
        wanted = self.arch.syscalls.instructions[0]
        if not self._can_run(self._syscall_instruction, wanted):
            found = next((a for a in self._search_code(wanted) if self._can_run(a, wanted)), None)
            if found is None:
                raise TargetError("the process has no system call instruction to borrow")
            self._syscall_instruction = found
        return self._syscall_instruction

    def _can_run(self, address: int, code: bytes) -> bool:
        guard = holding(self.cover.layout.guards, address)
        triggered = address in self.planner.breakpoints
        return not (guard or triggered) and self.memory.read(address, len(code)) == code

    def _search_code(self, wanted: bytes) -> Iterator[int]:
        code = (region for region in self.regions() if region.protection & PROT_EXEC)
        for region in sorted(code, key=lambda region: region.path != b"[vdso]"):
            size = min(region.end - region.start, _SEARCHED_FOR_SYSCALL)
            offset = self.memory.read(region.start, size).find(wanted)
            if offset >= 0:
                yield region.start + offset

    def _live_thread(self) -> LinuxThread:
        for thread in self.threads:
            if not thread.gone:
                return thread
        raise TargetError("the process is exiting")
