"""Stops that wait to be reported, and which of them goes first."""

from collections import deque

from stub.targets.api.requests import Motion
from stub.targets.api.stops import BreakpointHit, Stepped, Stop, WatchpointHit
from stub.targets.linux.thread import LinuxThread


class Reports:
    def __init__(self) -> None:
        # Oldest first, so that no thread starves.
        self._threads: dict[LinuxThread, None] = {}
        self.endings: deque[Stop] = deque()

    def add(self, thread: LinuxThread, stop: Stop) -> None:
        thread.unreported.append(stop)
        self._threads[thread] = None

    def forget(self, thread: LinuxThread) -> None:
        self._threads.pop(thread, None)

    def forget_endings(self, pid: int) -> None:
        self.endings = deque(stop for stop in self.endings if stop.thread.pid != pid)

    def drop_steps(self) -> None:
        for thread in self._threads:
            thread.unreported = deque(s for s in thread.unreported if not isinstance(s, Stepped))

    def drop_outdated(self, thread: LinuxThread) -> None:
        """Call on resuming a thread: the client may have changed its mind since it stopped."""
        stops, late, thread.late_hits = list(thread.unreported), thread.late_hits, []
        thread.unreported.clear()
        for stop in stops + late:
            if _still_applies(thread, stop):
                self.add(thread, stop)
            elif isinstance(stop, WatchpointHit) and stop not in late:
                # gdb takes all watchpoints out while it steps an access that has hit one.
                thread.late_hits += [stop] * thread.process.arch.triggers.stops_before_access

    def any_due(self) -> bool:
        for thread in self._threads:
            if thread.request and thread.unreported:
                return True
        return bool(self.endings)

    def take(self, steps_first: bool) -> tuple[LinuxThread | None, Stop]:
        """gdb loses track of a step whose end is not reported before other threads' stops."""
        if self.endings:
            return None, self.endings.popleft()
        due = [thread for thread in self._threads if thread.request and thread.unreported]
        thread = next(filter(_is_stepping, due), due[0]) if steps_first else due[0]
        stop = thread.unreported.popleft()
        del self._threads[thread]
        if thread.unreported:
            self._threads[thread] = None
        return thread, stop


def _is_stepping(thread: LinuxThread) -> bool:
    return thread.request is not None and thread.request.motion is Motion.STEP


def _still_applies(thread: LinuxThread, stop: Stop) -> bool:
    space = thread.process.space
    match stop:
        case Stepped():
            return _is_stepping(thread)
        case BreakpointHit(address=address):
            records = space.planner.breakpoints.get(address, ())
            is_foreign = space.holds_own_trap(address)
            return is_foreign or any(r.inserted and not r.own for r in records)
        case WatchpointHit(hits=hits):
            inserted = [record for record in space.planner.watches if record.inserted]
            return any(hit.address in record.span for hit in hits for record in inserted)
    return True
