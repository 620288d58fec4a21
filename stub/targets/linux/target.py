"""The Target protocol for live processes."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from signal import SIGTRAP
from typing import TYPE_CHECKING

from stub.diagnostics import say
from stub.targets import TargetError
from stub.targets.api.abilities import StoppedProcess, Table
from stub.targets.api.activity import Usage
from stub.targets.api.requests import EVERY_THREAD, Action, Launch, Motion, Policy, ThreadId
from stub.targets.api.stops import Signalled, Stepped, Stop
from stub.targets.api.target import FileSystem, Process, Thread
from stub.targets.arch.host import host_architecture
from stub.targets.files.process_files import ProcessFiles
from stub.targets.linux import attaching, parting, usage
from stub.targets.linux.control import RunControl
from stub.targets.linux.family import Family
from stub.targets.linux.launching import Launcher
from stub.targets.linux.options import Options
from stub.targets.linux.process import LinuxProcess
from stub.targets.linux.thread import LinuxThread, Place

if TYPE_CHECKING:
    from stub.targets.linux.tracing.runs import LinuxTracing


class LinuxTarget:
    """All calls must come from the thread that created it, and before any other is started."""

    description = "a live process"

    def __init__(self, options: Options) -> None:
        host_architecture()  # refuse an unsupported CPU before anything is started
        self.policy = Policy()
        self.running = self.starting = self.timing = self.patching = self.os_info = self
        self._launcher = Launcher(options.program_output_fd, options.terminal_owner)
        self._family = Family(options, self.policy, self._let_go)
        self._control = RunControl(self._family, self.policy)
        self._tracing: LinuxTracing | None = None
        self.processes: Mapping[int, LinuxProcess] = self._family.processes
        self._own_files = ProcessFiles(None)
        self.wakeup_fd = self._family.tracer.wakeup_fd
        self.interrupt = self._control.interrupt
        self.advance = self._control.advance
        self.next_stop = self._control.next_stop
        self.forget_client()

    @property
    def tracing(self) -> "LinuxTracing":
        if self._tracing is None:
            from stub.targets.linux.tracing.runs import LinuxTracing

            self._tracing = LinuxTracing(self._family, self._control)
        return self._tracing

    def threads(self, pattern: ThreadId = EVERY_THREAD) -> Sequence[LinuxThread]:
        return self._family.matching(pattern)

    def find_thread(self, pattern: ThreadId) -> LinuxThread | None:
        found = self._family.matching(pattern)
        return found[0] if found else None

    def files(self, pid: int) -> FileSystem:
        if pid in self.processes:
            return self.processes[pid].files
        return ProcessFiles(lambda: f"/proc/{pid}") if pid else self._own_files

    def os_table(self, name: str) -> Table:
        from stub.targets.linux.osdata import os_table

        return os_table(name)

    def launch(self, launch: Launch) -> Stop:
        pid = self._launcher.start(launch)
        process = LinuxProcess(pid, attached=False, space=self._family.new_space(pid))
        self._family.processes[pid] = process
        say(f"Process {os.fsdecode(launch.program)} created; pid = {pid}")
        return self._first_stop(self._family.add_stopped_thread(process, pid, Place.EXIT))

    def attach(self, pid: int) -> Stop:
        pid = attaching.leader_of(pid)
        if pid in self.processes:
            raise TargetError(f"Cannot attach to process {pid}: it is already being debugged")
        process = self._family.adopt(pid, attaching.seize_threads(pid))
        self._control.pause(process.threads.values())
        thread = self.find_thread(ThreadId(pid, pid)) or self.find_thread(ThreadId(pid, -1))
        if thread is None:
            self._family.reports.forget_endings(pid)
            raise TargetError(f"Cannot attach to process {pid}: it has just exited")
        if rival := attaching.rival_tracer(pid, process.threads):
            self.detach(pid)
            raise TargetError(f"Cannot attach to process {pid}: {rival}")
        say(f"Attached; pid = {pid}")
        for each in process.threads.values():
            each.request = None
        return self._first_stop(thread)

    def _first_stop(self, thread: LinuxThread) -> Stop:
        self._control.latest = thread
        self._control.forget_interrupt()
        thread.last_stop = Signalled(thread.id, SIGTRAP)
        return thread.last_stop

    def detach(self, pid: int) -> None:
        self._let_go(self._process(pid))
        self._family.reports.forget_endings(pid)

    def _let_go(self, process: LinuxProcess) -> None:
        parting.detach(self._family, self._control, self.policy, process)

    def kill(self, pid: int) -> None:
        parting.kill(self._family, self._control, self._process(pid))

    def stopped(self, pid: int) -> AbstractContextManager[StoppedProcess[Process, Thread]]:
        from stub.targets.linux.workshop import workshop

        return workshop(self._control, self._process(pid))

    def _process(self, pid: int) -> LinuxProcess:
        if pid not in self.processes:
            raise TargetError(f"process {pid} is not being debugged")
        return self.processes[pid]

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        self._launcher.offer_terminal()
        self._control.resume(actions, exclude)

    def set_thread_options(self, pattern: ThreadId, report_clone: bool, report_exit: bool) -> None:
        for thread in self.threads(pattern):
            thread.report_clone, thread.report_exit = report_clone, report_exit

    def usage(self, thread: ThreadId) -> Usage | None:
        found = self.find_thread(thread)
        return found.usage() if found else None

    def sample_waits(self) -> bool:
        if running := self._family.tracer.running:
            usage.sample_some(running)
        return bool(running)

    def close(self) -> None:
        self._launcher.take_terminal_back()

    def has_news_to_come(self) -> bool:
        return bool(self.processes or self._family.reports.endings)

    def standing_stops(self) -> Sequence[Stop]:
        if self.policy.non_stop:
            self._release_bystanders()
        else:
            self._control.halt()
        stopped = [thread for thread in self.threads() if thread.request is None]
        stopped.sort(key=lambda thread: thread is not self._control.latest)
        if not self.policy.non_stop:
            for thread in stopped[1:]:
                self._report_signal_again(thread)
        return [_standing_stop(thread) for thread in stopped]

    def _report_signal_again(self, thread: LinuxThread) -> None:
        """An all-stop client hears of one thread, and would resume the others without theirs."""
        stop = thread.last_stop
        if isinstance(stop, Signalled) and parting.is_owed(thread, stop, self.policy):
            thread.last_stop = None
            self._family.reports.add(thread, stop)

    def _release_bystanders(self) -> None:
        """Non-stop mode holds one thread of an attached process, and those with a stop to show.

        gdb aborts if it finds several threads stopped when it connects.
        """
        idle = [t for t in self.threads() if t.process.attached and not (t.request or t.last_stop)]
        self._control.resume([Action(thread.id, Motion.CONTINUE) for thread in idle])
        self._control.advance()

    def forget_client(self) -> None:
        """With nobody to ask, threads that run go on as they would undebugged."""
        unattended = Policy(
            non_stop=True,
            passed_signals=frozenset(range(1, 65)),
            program_signals=self.policy.program_signals,
        )
        self.policy.become(unattended)
        self._control.forget_client()
        if self._tracing:
            self._tracing.forget_client()
        for process in list(self.processes.values()):
            if process.pid in self.processes:
                self._forget_client_of(process)

    def _forget_client_of(self, process: LinuxProcess) -> None:
        process.caught_syscalls = None
        for record in process.space.planner.records.values():
            if not (record.script.persistent and record.script.commands):
                process.space.planner.withdraw(record)
        for thread in list(process.threads.values()):
            thread.report_clone = thread.report_exit = False
            for child in self._family.unseen_children(thread):
                self._let_go(child)
            self._control.drop_requests(thread)
        # Sleepers too: to take out guards and pads, we need a thread to make calls for us.
        self._control.pause([thread for thread in process.space.threads if thread.running])
        self._control.settle(process.space)
        if not process.space.planner.breakpoints:
            process.space.stop_user_code()
            self._control.handle_statuses()
            with suppress(TargetError):
                process.space.unmap_pads()


def _standing_stop(thread: LinuxThread) -> Stop:
    """A new client has none of the old one's breakpoints, and must not follow a fork again."""
    stop = thread.last_stop or Signalled(thread.id, 0)
    return stop if isinstance(stop, Signalled) else Stepped(thread.id)
