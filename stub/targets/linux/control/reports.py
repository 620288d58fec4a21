"""The stops that wait to be reported, and which of them goes first."""

from collections import deque

from stub.targets.api.requests import Policy
from stub.targets.api.stops import BreakpointHit, ProcessEnded, Stepped, Stop, WatchpointHit
from stub.targets.linux.control.thread import LinuxThread


class Reports:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # The threads that have stops are kept oldest first, so that none starves.
        self._threads: dict[LinuxThread, None] = {}
        self._endings: deque[Stop] = deque()
        # A resumed thread has exited, and it may have been the last that could stop.
        self.may_be_idle = False

    def add(self, thread: LinuxThread, stop: Stop) -> None:
        stops = [stop]
        if isinstance(stop, WatchpointHit) and not self._policy.several_watch_hits:
            stops = [WatchpointHit(thread.id, (hit,)) for hit in stop.hits]
        thread.keep_stops((*thread.unreported, *stops))
        self._threads[thread] = None

    def add_ending(self, stop: Stop) -> None:
        self._endings.append(stop)

    @property
    def has_endings(self) -> bool:
        return bool(self._endings)

    def ended_processes(self) -> list[int]:
        return [stop.thread.pid for stop in self._endings if isinstance(stop, ProcessEnded)]

    def note_idle(self, may_be_idle: bool) -> None:
        self.may_be_idle = may_be_idle

    def forget(self, thread: LinuxThread) -> None:
        self._threads.pop(thread, None)

    def forget_endings(self, pid: int) -> None:
        self._endings = deque(stop for stop in self._endings if stop.thread.pid != pid)

    def drop_steps(self) -> None:
        for thread in self._threads:
            thread.keep_stops(stop for stop in thread.unreported if not isinstance(stop, Stepped))

    def drop_outdated(self, thread: LinuxThread) -> None:
        """Call this on resuming a thread, as the client may have changed its mind meanwhile."""
        kept = [stop for stop in thread.unreported + thread.postponed if _applies(thread, stop)]
        # Where hits come before the access, gdb takes every watchpoint out while it steps that.
        may_wait = thread.unreported if thread.tracee.arch.triggers.stops_before_access else ()
        hits = (s for s in may_wait if isinstance(s, WatchpointHit) and s not in thread.postponed)
        thread.postponed = tuple(stop for stop in hits if stop not in kept)
        thread.keep_stops(kept)
        if kept:
            self._threads[thread] = None

    def any_due(self) -> bool:
        for thread in self._threads:
            if thread.request and thread.unreported:
                return True
        return bool(self._endings)

    def take(self, steps_first: bool) -> tuple[LinuxThread | None, Stop]:
        """gdb loses track of a step whose end is not reported before other threads' stops."""
        if self._endings:
            return None, self._endings.popleft()
        due = [thread for thread in self._threads if thread.request and thread.unreported]
        thread = next(filter(LinuxThread.has_step_request, due), due[0]) if steps_first else due[0]
        return thread, self.take_from(thread)

    def take_from(self, thread: LinuxThread) -> Stop:
        stop, *rest = thread.unreported
        thread.keep_stops(rest)
        self.forget(thread)
        if rest:
            self._threads[thread] = None
        return stop


def _applies(thread: LinuxThread, stop: Stop) -> bool:
    table = thread.process.space_points.table
    match stop:
        case Stepped():
            return thread.has_step_request()
        case BreakpointHit(address=address):
            return table.has_client_breakpoint(address) or thread.points.is_programs_trap(address)
        case WatchpointHit(hits=hits):
            inserted = [record for record in table.watches if record.inserted]
            return any(hit.address in record.span for hit in hits for record in inserted)
    return True
