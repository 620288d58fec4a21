"""The traced processes and threads, and how they are born, replaced by exec, and end."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from stub.targets import TargetError
from stub.targets.api.requests import EVERY_THREAD, Action, Motion, Policy, ThreadId
from stub.targets.api.stops import Execed, ProcessEnded, Spawned, Stop, ThreadExited, VforkDone
from stub.targets.arch.host import architecture_for
from stub.targets.linux import libc, procfs, ptrace
from stub.targets.linux.options import Options
from stub.targets.linux.points import triggers
from stub.targets.linux.process import LinuxProcess
from stub.targets.linux.reports import Reports
from stub.targets.linux.space import AddressSpace
from stub.targets.linux.status import Event, Status
from stub.targets.linux.thread import LinuxThread, Place, name_call
from stub.targets.linux.tracer import Tracer

CONTINUE = Action(EVERY_THREAD, Motion.CONTINUE)
_CLONE_VM = 0x100


class Family:
    def __init__(
        self, options: Options, policy: Policy, let_go: Callable[[LinuxProcess], None]
    ) -> None:
        self.tracer = Tracer()
        self.reports = Reports()
        self.processes: dict[int, LinuxProcess] = {}
        # A resumed thread has exited, and perhaps it was the last.
        self.lost_a_runner = False
        self._options = options
        self._policy = policy
        self._let_go = let_go

    def matching(self, pattern: ThreadId) -> list[LinuxThread]:
        """The threads that the client knows of and means by the pattern."""
        pid, tid = pattern
        if tid > 0:
            thread = self.tracer.threads.get(tid)
            known = thread is not None and not (thread.hidden or thread.gone)
            return [thread] if thread and known and (pid <= 0 or pid == thread.id.pid) else []
        found = []
        for process in self.processes.values():
            if pid <= 0 or pid == process.pid:
                found += [t for t in process.threads.values() if not (t.hidden or t.gone)]
        return found

    def reveal(self, stop: Stop) -> None:
        if isinstance(stop, Spawned) and (child := self.tracer.threads.get(stop.child.tid)):
            child.hidden = False

    def has_dying_process(self) -> bool:
        return any(all(t.gone for t in p.threads.values()) for p in self.processes.values())

    def waits_for_traced_child(self, thread: LinuxThread) -> bool:
        """A vfork parent could only sleep, and out of reach. Kept stopped, it can be examined."""
        child = thread.vfork_child
        return child is not None and child.vfork_parent is thread and bool(child.threads)

    def new_space(self, stopped_tid: int) -> AddressSpace:
        def probe(note: int) -> bytes | None:
            try:
                return bytes(ptrace.get_regset(stopped_tid, note))
            except ptrace.PtraceFailed:
                return None

        arch = architecture_for(probe)
        return AddressSpace(self.tracer, self._options, arch, stopped_tid)

    def adopt(self, pid: int, tids: dict[int, tuple[int, ...] | None]) -> LinuxProcess:
        """Take on a process whose threads have just been seized and asked to stop."""
        stopped = self.tracer.first_to_stop(list(tids))
        if stopped is None:
            raise TargetError(f"Cannot attach to process {pid}: it has just exited")
        process = self.processes[pid] = LinuxProcess(pid, True, self.new_space(stopped))
        process.leader_is_traced = pid in tids
        for tid, blocked in tids.items():
            thread = process.add_thread(tid)
            thread.blocked_in = name_call(process.arch, blocked)
            thread.interrupted = thread.just_seized = True
            self.tracer.add(thread)
        return process

    def add_stopped_thread(self, process: LinuxProcess, tid: int, place: Place) -> LinuxThread:
        thread = self.tracer.threads[tid] = process.add_thread(tid)
        thread.running, thread.place = False, place
        return thread

    def forget_thread(self, thread: LinuxThread) -> None:
        thread.gone = True
        thread.process.threads.pop(thread.tid, None)
        thread.process.space.forget(thread)
        triggers.discard(thread)
        self.reports.forget(thread)

    def forget_process(self, process: LinuxProcess) -> None:
        process.stop_counting()
        for thread in list(process.threads.values()):
            self.forget_thread(thread)
            self.tracer.remove(thread)
        if self.processes.get(process.pid) is process:
            del self.processes[process.pid]
            if zombie := self.tracer.threads.get(process.pid):
                self.tracer.remove(zombie)

    def handle(self, thread: LinuxThread, status: Status) -> list[LinuxThread]:
        """Deal with a birth, exec or exit. Return the threads that may now go on."""
        if self.processes.get(thread.process.pid) is not thread.process:
            return []
        match status.event:
            case Event.EXITED | Event.KILLED if self._ends_process(thread):
                self._let_orphans_go(thread)
                return self._on_process_end(thread.process, status)
            case Event.EXITED | Event.KILLED:
                self._on_thread_end(thread, status.value)
                return []
            case Event.EXITING:
                self._on_leader_exit(thread, status.value)
                return []
            case Event.EXEC:
                return self._on_exec(thread, status.value)
            case Event.VFORK_DONE:
                self._on_vfork_done(thread)
            case _:
                self._on_spawn(thread, status.event)
        return [thread]

    def _ends_process(self, thread: LinuxThread) -> bool:
        """The leader's exit is reported last, unless it was gone before we attached."""
        process = thread.process
        if thread.tid == process.pid:
            return True
        return len(process.threads) == 1 and not process.leader_is_traced

    def _on_thread_end(self, thread: LinuxThread, code: int) -> None:
        if thread.process.threads.get(thread.tid) is not thread:
            return
        self._let_unseen_children_go(thread)
        self.forget_thread(thread)
        self.lost_a_runner |= thread.request is not None
        wanted = (thread.report_exit or self._policy.thread_events) and not thread.hidden
        if wanted and thread.process.threads:
            self.reports.endings.append(ThreadExited(thread.id, code))

    def _on_leader_exit(self, thread: LinuxThread, code: int) -> None:
        if code < 0:  # the whole process is ending, or being replaced, and that is the news
            return
        # On its way out it writes to memory that it has claimed, and sends no word when done.
        deadline = time.monotonic() + 1
        while thread.process.space.cover.claims_of(thread) and time.monotonic() < deadline:
            if procfs.is_dead(thread.tid):
                break
            os.sched_yield()
        self._on_thread_end(thread, code)

    def _on_process_end(self, process: LinuxProcess, status: Status) -> list[LinuxThread]:
        parent = process.vfork_parent
        code, number = (status.value, 0) if status.event is Event.EXITED else (0, status.value)
        self.reports.endings.append(ProcessEnded(ThreadId(process.pid, process.pid), code, number))
        self.lost_a_runner = False
        for thread in list(process.threads.values()):
            if thread.gone:
                self._let_unseen_children_go(thread)
                self.forget_thread(thread)
        if process.threads:  # they only shared its memory
            self._let_go(process)
        self.forget_process(process)
        return [parent] if parent else []

    def _let_unseen_children_go(self, thread: LinuxThread) -> None:
        for child in self.unseen_children(thread):
            self._let_go(child)

    def _let_orphans_go(self, last: LinuxThread) -> None:
        """A thread that is killed in a fork never names its child, which would wait for ever."""
        for pid in self.tracer.strangers():
            with suppress(TargetError):  # it has been killed too
                if self._is_orphan_of(last.process, pid) and self.tracer.first_to_stop([pid]):
                    child = self._add_child(last, pid, self.new_space(pid))
                    if child:
                        self._let_go(child.process)

    def _is_orphan_of(self, process: LinuxProcess, pid: int) -> bool:
        fields = procfs.status(pid)
        still_to_be_named = self.processes.get(int(fields[b"PPid"]), process) is not process
        traced = int(fields[b"TracerPid"]) == os.getpid()
        return traced and not (still_to_be_named or pid in self.processes or procfs.is_dead(pid))

    def unseen_children(self, thread: LinuxThread) -> list[LinuxProcess]:
        births = (s for s in thread.unreported if isinstance(s, Spawned) and s.how != "clone")
        return [self.processes[s.child.pid] for s in births if s.child.pid in self.processes]

    def _on_exec(self, leader: LinuxThread, former_tid: int) -> list[LinuxThread]:
        process = leader.process
        if leader.tid != process.pid:  # it only shared the memory, and now it does not
            self._on_thread_end(leader, 0)
            self.tracer.remove(leader)
            ptrace.request(ptrace.DETACH, leader.tid)
            return []
        self._let_orphans_go(leader)
        caller = process.threads.get(former_tid, leader)
        for old in list(process.threads.values()):
            self._let_unseen_children_go(old)
            self.forget_thread(old)
        self.reports.forget_endings(process.pid)
        process.begin_image(self.new_space(process.pid))
        thread = self.add_stopped_thread(process, process.pid, Place.MIDWAY)
        thread.request, thread.call = caller.request, thread.call_in_progress()
        thread.clock = caller.clock
        process.set_trace_options(thread.tid)
        if self._policy.execs:
            self.reports.add(thread, Execed(thread.id, process.executable()))
        parent, process.vfork_parent = process.vfork_parent, None
        return [thread, parent] if parent else [thread]

    def _on_vfork_done(self, thread: LinuxThread) -> None:
        thread.vfork_child = None
        thread.process.space.mappings_may_change()
        if self._policy.vforks:
            self.reports.add(thread, VforkDone(thread.id))

    def _on_spawn(self, parent: LinuxThread, event: Event) -> None:
        tid = ptrace.event_message(parent.tid)
        is_thread = event is Event.CLONE and libc.is_thread_of(parent.process.pid, tid)
        if not is_thread or parent.process.caught_syscalls is not None:
            parent.call = parent.call_in_progress()
        shares_memory = is_thread or _shares_memory(parent)
        if shares_memory and event is not Event.VFORK:
            self._on_new_thread(parent, tid)
        else:
            self._on_new_process(parent, tid, event is Event.VFORK, shares_memory)

    def _on_new_thread(self, parent: LinuxThread, tid: int) -> None:
        child = parent.process.add_thread(tid)
        child.newborn = True
        self.tracer.add(child)
        if parent.report_clone:
            child.hidden = True
            self.tracer.wait(child)
            self.reports.add(parent, Spawned(parent.id, "clone", child.id))
        else:
            child.request = CONTINUE

    def _on_new_process(self, parent: LinuxThread, pid: int, vfork: bool, shared: bool) -> None:
        space = parent.process.space
        if not shared:
            space = AddressSpace(self.tracer, self._options, space.arch, pid)
        child = self._add_child(parent, pid, space)
        if child is None:
            return
        if vfork:
            parent.vfork_child, child.process.vfork_parent = child.process, parent
        if self._policy.vforks if vfork else self._policy.forks:
            self.reports.add(parent, Spawned(parent.id, "vfork" if vfork else "fork", child.id))
        else:
            self._let_go(child.process)

    def _add_child(self, parent: LinuxThread, pid: int, space: AddressSpace) -> LinuxThread | None:
        """Take on a new process, and wait for its first stop. None: it has been killed."""
        origin = parent.process
        process = self.processes[pid] = LinuxProcess(pid, origin.attached, space)
        process.caught_syscalls = origin.caught_syscalls
        child = process.add_thread(pid)
        child.hidden = True
        self.tracer.add(child)
        try:
            self.tracer.take_status(child)
            process.set_trace_options(pid)
        except ptrace.ThreadGone:
            self.forget_process(process)
            return None
        if space is not origin.space:
            space.inherit(parent, child)
        return child


def _shares_memory(parent: LinuxThread) -> bool:
    """Go by the flags of the call that the parent is in."""
    name, flags = parent.call.name, parent.call.arguments[0]
    if name == "clone3":
        flags = int.from_bytes(parent.process.space.read(flags, 8), parent.process.arch.byte_order)
    return name == "vfork" or (name != "fork" and bool(flags & _CLONE_VM))
