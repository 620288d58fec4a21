"""How threads and processes are born, are replaced by exec, and end.

Whatever may fail for a live thread is done either before the tables change, or after they are whole
again. In the second case the scheduler reports a stop, and if the thread has been killed it reports
the exit. So no failure can leave the client waiting for a thread that is in no table.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from stub.diagnostics import notify
from stub.targets import TargetError
from stub.targets.api import stops
from stub.targets.api.requests import Policy, ThreadId
from stub.targets.arch.host import UnsupportedCpu, architecture_for
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.thread import CONTINUE, LinuxThread
from stub.targets.linux.kernel import libc, procfs, ptrace
from stub.targets.linux.kernel.ptrace import Event, Status
from stub.targets.linux.points.code.denied import drop_traps
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.tracee import State, Tracee

Ready = Callable[[list[LinuxThread]], None]
_CLONE_VM = 0x100


class Transitions:
    def __init__(self, inferiors: Inferiors, policy: Policy, make_ready: Ready) -> None:
        self._inferiors = inferiors
        self._tracer = inferiors.tracer
        self._reports = inferiors.reports
        self._policy = policy
        self._make_ready = make_ready
        # The client is not to hear of these processes, and the scheduler is to detach from them.
        self.unwanted: list[LinuxProcess] = []
        self._has_denied_child: WeakSet[LinuxProcess] = WeakSet()

    def handle(self, tracee: Tracee, status: Status) -> None:
        thread = self._inferiors.thread_of(tracee)
        process = self._inferiors.processes.get(tracee.pid)
        match status.event:
            case Event.EXEC if tracee.tid != tracee.pid:
                self._on_sharer_exec(tracee, thread)
            case _ if process is None:
                pass
            case Event.EXITED | Event.KILLED if self._ends_process(process, tracee):
                self._on_process_end(process, tracee, status)
            case Event.EXEC:
                self._on_exec(process, tracee, status.value)
            case _ if thread is None:
                pass
            case Event.EXITED | Event.KILLED:
                self._on_thread_end(thread, status.value)
            case Event.EXITING:
                self._on_exiting(thread, status.value)
            case Event.VFORK_DONE:
                self._on_vfork_done(thread)
            case _:
                self._on_spawn(thread, status.event)

    # Endings

    def _ends_process(self, process: LinuxProcess, tracee: Tracee) -> bool:
        """The leader's exit is reported last, unless it was gone before we attached."""
        if tracee.tid == process.pid:
            return True
        is_last = len(self._inferiors.threads_of(process)) == 1
        return is_last and not self._tracer.is_tracing(process.pid)

    def _forget(self, thread: LinuxThread) -> None:
        self.unwanted += self._inferiors.unseen_children(thread)
        self._inferiors.forget_thread(thread)

    def _on_thread_end(self, thread: LinuxThread, code: int) -> None:
        if thread.request:
            self._reports.note_idle(True)
        self._forget(thread)
        wanted = (thread.report_exit or self._policy.thread_events) and not thread.hidden
        if wanted and self._inferiors.threads_of(thread.process):
            self._reports.add_ending(stops.ThreadExited(thread.id, code))

    def _on_exiting(self, thread: LinuxThread, code: int) -> None:
        if code < 0 or len(self._inferiors.threads_of(thread.process)) == 1:
            return  # The whole process is ending or being replaced, and that will be the news.
        # On its way out a leader writes to memory that it has claimed, and does not say when done.
        claims, deadline = thread.process.space_points.installer.claims, time.monotonic() + 1
        while claims.of(thread.tracee) and time.monotonic() < deadline:
            if procfs.is_dead(thread.id.tid):
                break
            os.sched_yield()
        self._on_thread_end(thread, code)

    def _on_process_end(self, process: LinuxProcess, last: Tracee, status: Status) -> None:
        self._adopt_orphans(process, last)
        code, number = (status.value, 0) if status.event is Event.EXITED else (0, status.value)
        leader = ThreadId(process.pid, process.pid)
        self._reports.add_ending(stops.ProcessEnded(leader, code, number))
        self._reports.note_idle(False)
        self._release_vfork_parent(process)
        for thread in list(self._inferiors.threads_of(process)):
            if thread.tracee.gone:
                self._forget(thread)
        if self._inferiors.threads_of(process):  # Those that are left only shared its memory.
            self.unwanted.append(process)
        else:
            self._inferiors.forget_process(process)

    def _adopt_orphans(self, process: LinuxProcess, last: Tracee) -> None:
        """A thread that is killed in a fork never names its child, which would wait for ever."""
        for pid in self._tracer.unknown_children():
            with suppress(TargetError):  # The child has been killed too.
                if self._is_orphan_of(process, pid) and self._tracer.await_unknown([pid]):
                    space_points = self._inferiors.new_space(process.arch, pid)
                    if child := self._add_child(process, last, pid, space_points):
                        self.unwanted.append(child.process)

    def _is_orphan_of(self, process: LinuxProcess, pid: int) -> bool:
        fields, processes = procfs.status(pid), self._inferiors.processes
        still_to_be_named = processes.get(int(fields[b"PPid"]), process) is not process
        traced = int(fields[b"TracerPid"]) == os.getpid()
        return traced and not (still_to_be_named or pid in processes or procfs.is_dead(pid))

    # Exec

    def _on_exec(self, process: LinuxProcess, leader: Tracee, former_tid: int) -> None:
        pid, inferiors, problem = process.pid, self._inferiors, None
        try:
            arch = architecture_for(partial(ptrace.probe_regset, pid))
        except UnsupportedCpu as error:
            arch, problem = process.arch, error
        path = procfs.link(pid, "exe").removesuffix(b" (deleted)") or b"/proc/%d/exe" % pid
        space_points = inferiors.new_space(arch, pid)
        self._adopt_orphans(process, leader)

        caller = inferiors.threads.get(former_tid) or inferiors.threads.get(pid)
        for old in list(inferiors.threads_of(process)):
            self._forget(old)
        self._reports.forget_endings(pid)
        self._release_vfork_parent(process)
        process.begin_image(space_points)
        request = caller.request if caller else CONTINUE
        thread = inferiors.add_thread(process, pid, request, State.SYSCALL_EVENT)
        if caller:
            thread.tracee.clock = caller.tracee.clock
        thread.tracee.syscall.note(thread.tracee.syscall.in_progress())
        self._make_ready([thread])
        if self._policy.execs:
            self._reports.add(thread, stops.Execed(thread.id, path))
        if problem:
            notify(f"cannot go on with process {pid} after its exec: {problem}")
            self._reports.add(thread, stops.Signalled(thread.id, 0))
        if denial := process.space.memory.denial:
            notify(f"process {pid} cannot be examined, so it can have no points: {denial}")
        thread.tracee.set_options()

    def _on_sharer_exec(self, tracee: Tracee, thread: LinuxThread | None) -> None:
        """It was a process to the kernel, and shared only the memory that it has now left."""
        if thread:
            self._on_thread_end(thread, 0)
        self._tracer.remove([tracee.tid])
        ptrace.request(ptrace.DETACH, tracee.tid)

    def _release_vfork_parent(self, process: LinuxProcess) -> None:
        if parent := self._inferiors.vfork_parent_of(process):
            parent.points.lends_memory = False
            self._make_ready([parent])

    def _on_vfork_done(self, thread: LinuxThread) -> None:
        thread.points.lends_memory = False
        thread.process.space.mappings_changed()
        self._make_ready([thread])
        if self._policy.vforks:
            self._reports.add(thread, stops.VforkDone(thread.id))

    # Births

    def _on_spawn(self, parent: LinuxThread, event: Event) -> None:
        tracee, process = parent.tracee, parent.process
        tid = ptrace.event_message(tracee.tid)
        is_thread = event is Event.CLONE and libc.is_thread_of(process.pid, tid)
        if not is_thread or process.caught_syscalls is not None:
            tracee.syscall.note(tracee.syscall.in_progress())
        shares_memory = is_thread or _shares_memory(tracee, event)
        self._make_ready([parent])
        if tid in self._inferiors.threads:  # The clean-up after a bug sees the event again.
            return
        if shares_memory and event is not Event.VFORK:
            self._on_new_thread(parent, tid)
        else:
            self._on_new_process(parent, tid, event is Event.VFORK, shares_memory)

    def _on_new_thread(self, parent: LinuxThread, tid: int) -> None:
        if not parent.report_clone:
            self._inferiors.add_thread(parent.process, tid, CONTINUE)
            return
        child = self._inferiors.add_child(parent.process, tid)
        self._tracer.await_stop(child.tracee)
        self._reports.add(parent, stops.Spawned(parent.id, "clone", child.id))

    def _on_new_process(self, parent: LinuxThread, pid: int, vfork: bool, shared: bool) -> None:
        origin = parent.process
        points = origin.space_points if shared else self._inferiors.new_space(origin.arch, pid)
        child = self._add_child(origin, parent.tracee, pid, points)
        if child is None:
            return
        child.process.descend_from(origin, parent.points if vfork else None)
        parent.points.lends_memory = shared
        if self._policy.vforks if vfork else self._policy.forks:
            birth = stops.Spawned(parent.id, "vfork" if vfork else "fork", child.id)
            self._reports.add(parent, birth)
        else:
            self.unwanted.append(child.process)

    def _add_child(
        self, origin: LinuxProcess, parent: Tracee, pid: int, space_points: SpacePoints
    ) -> LinuxThread | None:
        """Take on a new process, and wait for its first stop. Return None if it is killed."""
        process = self._inferiors.add_process(pid, origin.attached, space_points)
        child = self._inferiors.add_child(process, pid)
        try:
            self._tracer.take_stop(child.tracee)
            child.tracee.set_options()
        except ptrace.ThreadGone:
            self._inferiors.forget_process(process)
            return None
        if space_points is not origin.space_points:
            child.tracee.rseq.inherit(parent.rseq)
            if not space_points.space.memory.denial or self._free_of_traps(origin, child):
                space_points.inherit(origin.space_points)
        return child

    def _free_of_traps(self, origin: LinuxProcess, child: LinuxThread) -> bool:
        """If a jump has to stay in a child that we cannot examine, so must its pad."""
        injector, tracee = child.process.space_points.injector, child.tracee
        problem = f"process {tracee.pid} cannot be examined: {injector.space.memory.denial}"
        try:
            injector.inherit(origin.space_points.injector, tracee.registers.pc)
            drop_traps(injector, tracee, origin.space, origin.files)
        except TargetError as error:
            notify(f"{problem}. It keeps the traps that it has inherited: {error}")
            return False
        if origin not in self._has_denied_child:
            self._has_denied_child.add(origin)
            notify(f"{problem}. It runs without points, and so will later children")
        return True


def _shares_memory(parent: Tracee, event: Event) -> bool:
    """Go by the flags of the call that the parent is in, or by the event if /proc hides that."""
    name, flags = parent.syscall.current.name, parent.syscall.current.arguments[0]
    if name == "clone3":
        flags = int.from_bytes(parent.read(flags, 8), parent.arch.byte_order)
    return bool(flags & _CLONE_VM) if name.startswith("clone") else event is Event.VFORK
