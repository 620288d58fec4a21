"""The Target protocol for live processes, with every optional ability."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from stub.diagnostics import say
from stub.targets import CallUnfinished, TargetError
from stub.targets.api.abilities import StoppedProcess, Table
from stub.targets.api.activity import Usage
from stub.targets.api.requests import EVERY_THREAD, Action, Launch, Policy, ThreadId
from stub.targets.api.stops import Stop
from stub.targets.api.target import FileSystem, Process, Thread
from stub.targets.arch.host import host_architecture
from stub.targets.files.process_files import ProcessFiles
from stub.targets.linux.control import attaching, launching, run_control
from stub.targets.linux.control.inferiors import Inferiors
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.scheduler import Scheduler
from stub.targets.linux.host import usage
from stub.targets.linux.kernel.ptrace import ThreadGone
from stub.targets.linux.options import Options
from stub.targets.linux.tracee import State
from stub.targets.linux.tracing.collector import LinuxTracing


class _Switches:
    def __init__(self, options: Options, processes: Mapping[int, LinuxProcess]) -> None:
        self._options = options
        self._processes = processes

    @property
    def disabled(self) -> frozenset[str]:
        return self._options.disabled

    def disable(self, names: frozenset[str]) -> None:
        self._options.disable(names)
        for points in {process.space_points for process in self._processes.values()}:
            points.use_options()


class LinuxTarget:
    """All calls must come from the thread that created it, and before any other is started."""

    description = "a live process"

    def __init__(self, options: Options) -> None:
        host_architecture()  # This refuses an unsupported CPU before anything is started.
        self.policy = Policy()
        self.running = self.starting = self.timing = self.patching = self.os_info = self
        self._launcher = launching.Launcher(options.program_output_fd, options.terminal_owner)
        self._inferiors = Inferiors(options, self.policy)
        self._scheduler = Scheduler(self._inferiors, self.policy)
        self._control = run_control.RunControl(self._inferiors, self._scheduler, self.policy)
        self.tracing = LinuxTracing(self._inferiors, self._scheduler)
        self.processes: Mapping[int, LinuxProcess] = self._inferiors.processes
        self.switches = _Switches(options, self.processes)
        self.threads = self._inferiors.matching
        self.wakeup_fd = self._inferiors.tracer.wakeup_fd
        self.interrupt = self._control.interrupt
        self.advance = self._control.advance
        self.next_stop = self._control.next_stop
        self.standing_stops = self._control.standing_stops
        self.forget_endings = self._inferiors.reports.forget_endings
        self.forget_client()

    def _process(self, pid: int) -> LinuxProcess:
        if pid not in self.processes:
            raise TargetError(f"process {pid} is not being debugged")
        return self.processes[pid]

    def files(self, pid: int) -> FileSystem:
        if pid in self.processes:
            return self.processes[pid].files
        return ProcessFiles((lambda: f"/proc/{pid}") if pid else None)

    def os_table(self, name: str) -> Table:
        from stub.targets.linux.host.osdata import os_table

        return os_table(name)

    def launch(self, launch: Launch) -> Stop:
        inferiors, pid = self._inferiors, self._launcher.start(launch)
        process = inferiors.add_process(pid, False, attaching.examine(inferiors, pid))
        say(f"Process {os.fsdecode(launch.program)} created; pid = {pid}")
        thread = inferiors.add_thread(process, pid, None, State.SYSCALL_EXIT)
        return self._control.first_stop(thread)

    def attach(self, pid: int) -> Stop:
        thread = attaching.attach(self._inferiors, self._scheduler, pid)
        say(f"Attached; pid = {thread.id.pid}")
        return self._control.first_stop(thread)

    def detach(self, pid: int, was_asked: bool = True) -> None:
        process = self._process(pid)
        self.tracing.leave(process)
        self._scheduler.detach(process, was_asked)
        self._inferiors.reports.forget_endings(pid)

    def let_go(self, pid: int) -> None:
        process = self._process(pid)
        if any(thread.errands.has_orphans for thread in self._inferiors.threads_of(process)):
            self._control.run_stopped(pid)
            raise CallUnfinished(f"process {pid} stays attached until gdb's function call returns")
        try:
            self.detach(pid, was_asked=False)
        except TargetError:
            self.forget_client()
            self._control.run_stopped(pid)
            raise

    def kill(self, pid: int) -> None:
        self._scheduler.kill(self._process(pid))

    def stopped(self, pid: int) -> AbstractContextManager[StoppedProcess[Process, Thread]]:
        from stub.targets.linux.patching import stopped

        return stopped(self._inferiors, self._scheduler, self._process(pid))

    def resume(self, actions: Sequence[Action], exclude: Sequence[ThreadId] = ()) -> None:
        self._launcher.offer_terminal()
        self._control.resume(actions, exclude)

    def set_thread_options(self, pattern: ThreadId, report_clone: bool, report_exit: bool) -> None:
        for thread in self.threads(pattern):
            thread.report_clone, thread.report_exit = report_clone, report_exit

    def ended_unheard(self) -> Collection[int]:
        return self._inferiors.reports.ended_processes()

    def has_news_to_come(self) -> bool:
        return bool(self.processes) or self._inferiors.reports.has_endings

    def usage(self, thread: ThreadId) -> Usage | None:
        for found in self.threads(thread):
            return usage.usage(found.tracee, found.blocked_call(), found.process.attached)
        return None

    def sample_waits(self) -> bool:
        usage.sample_some(running := self._inferiors.tracer.running)
        for process in self.processes.values():
            process.look_at_sigtrap()
            process.space_points.look_at_watches()
        return bool(running)

    def close(self) -> None:
        self._launcher.take_terminal_back()

    def forget_client(self) -> None:
        """With nobody to ask, threads that run go on as they would without a debugger."""
        every, asked = frozenset(range(1, 65)), self.policy.program_signals
        alone = Policy(attended=False, non_stop=True, passed_signals=every, program_signals=asked)
        self.policy.become(alone)
        self._control.forget_client()
        self.set_thread_options(EVERY_THREAD, report_clone=False, report_exit=False)
        self.tracing.forget_client()
        for process in list(self.processes.values()):
            if process.pid in self.processes:
                self._forget_client_of(process)

    def _forget_client_of(self, process: LinuxProcess) -> None:
        points, scheduler = process.space_points, self._scheduler
        process.catch_syscalls(None)
        for record in points.table.records.values():
            if not (record.script.persistent and record.script.commands):
                points.table.withdraw(record)
        # Even sleepers are paused, since we need a thread to make calls that take out guards.
        scheduler.pause(points.space.running())
        for thread in list(self._inferiors.threads_of(process)):
            with suppress(ThreadGone):
                thread.errands.wind_up(process.overwrite, was_asked=False)
                thread.errands.adopt_calls()
            self._control.run_unattended(thread)
        scheduler.handle_statuses()
        scheduler.settle(points)
        if not points.table.breakpoints:
            points.space.stop_user_code()
            scheduler.handle_statuses()
            with suppress(ThreadGone):
                points.installer.unmap_unused_pads()
