"""The table of traced processes and threads. Adding to it and removing from it cannot fail."""

from collections.abc import Collection

from stub.targets.api.requests import EVERY_THREAD, Action, Policy, ThreadId
from stub.targets.api.stops import Spawned, Stop
from stub.targets.arch import Architecture
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.reports import Reports
from stub.targets.linux.control.thread import LinuxThread
from stub.targets.linux.options import Options
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.tracee import BORN, AddressSpace, Plan, State, Tracee, Tracer

_GONE = State.GONE


class Inferiors:
    def __init__(self, options: Options, policy: Policy) -> None:
        self.tracer = Tracer()
        self.reports = Reports(policy)
        self.processes: dict[int, LinuxProcess] = {}
        self.threads: dict[int, LinuxThread] = {}
        self._members: dict[LinuxProcess, dict[LinuxThread, None]] = {}
        self._options = options

    def thread_of(self, tracee: Tracee) -> LinuxThread | None:
        thread = self.threads.get(tracee.tid)
        return thread if thread and thread.tracee is tracee else None

    def threads_of(self, process: LinuxProcess) -> Collection[LinuxThread]:
        return self._members.get(process, ())

    def matching(self, pattern: ThreadId = EVERY_THREAD) -> list[LinuxThread]:
        """Return the threads that the client knows of and means by the pattern."""
        pid, tid = pattern
        if tid > 0:
            thread = self.threads.get(tid)
            if thread is None or thread.hidden or thread.tracee.state is _GONE:
                return []
            return [thread] if pid <= 0 or pid == thread.id.pid else []
        found = []
        for process, threads in self._members.items():
            if pid <= 0 or pid == process.pid:
                found += [t for t in threads if not (t.hidden or t.tracee.state is _GONE)]
        return found

    def unseen_children(self, thread: LinuxThread) -> list[LinuxProcess]:
        """Return the processes that a thread has forked without the client having heard yet."""
        births = (s for s in thread.unreported if isinstance(s, Spawned) and s.how != "clone")
        return [self.processes[s.child.pid] for s in births if s.child.pid in self.processes]

    def reveal_child(self, stop: Stop) -> None:
        if isinstance(stop, Spawned) and (child := self.threads.get(stop.child.tid)):
            child.hidden = False

    def has_dying_process(self) -> bool:
        return any(all(t.tracee.gone for t in threads) for threads in self._members.values())

    def vfork_parent_of(self, process: LinuxProcess) -> LinuxThread | None:
        return self.thread_of(process.vfork_parent.tracee) if process.vfork_parent else None

    def waits_for_traced_child(self, thread: LinuxThread) -> bool:
        return any(process.vfork_parent is thread.points for process in self.processes.values())

    def new_space(self, arch: Architecture, tid: int) -> SpacePoints:
        return SpacePoints(AddressSpace(self.tracer, arch, tid), self._options)

    def add_process(self, pid: int, attached: bool, space_points: SpacePoints) -> LinuxProcess:
        process = self.processes[pid] = LinuxProcess(pid, attached, space_points)
        self._members[process] = {}
        return process

    def add_thread(
        self, process: LinuxProcess, tid: int, request: Action | None, start: Plan | State = BORN
    ) -> LinuxThread:
        """`start` is the plan that will bring its first stop, or the stop that it is in."""
        plan, stopped_at = (BORN, start) if isinstance(start, State) else (start, None)
        identity, space = ThreadId(process.pid, tid), process.space
        tracee = Tracee(identity, space.arch, space.read, process.attached, plan)
        thread = self.threads[tid] = LinuxThread(process, tracee, request)
        self._members[process][thread] = None
        self.tracer.add(tracee, stopped_at)
        return thread

    def add_child(self, process: LinuxProcess, tid: int) -> LinuxThread:
        """Add a new thread that stays hidden until the client has heard of its birth."""
        child = self.add_thread(process, tid, None)
        child.hidden = True
        return child

    def forget_thread(self, thread: LinuxThread) -> None:
        """The tracer keeps the thread, since a leader that has exited has a status yet to come."""
        del self._members[thread.process][thread], self.threads[thread.id.tid]
        thread.end_range_step()
        thread.keep_stops(())
        thread.process.space_points.remove_thread(thread.points)
        self.reports.forget(thread)

    def forget_process(self, process: LinuxProcess) -> None:
        if process not in self._members:
            return
        process.stop_counting()
        threads = list(self._members[process])
        self.tracer.remove({process.pid, *(thread.id.tid for thread in threads)})
        for thread in threads:
            self.forget_thread(thread)
        del self._members[process], self.processes[process.pid]
