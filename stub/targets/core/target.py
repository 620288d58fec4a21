"""The Target protocol for a core file: one process, stopped for good."""

import os
from collections.abc import Sequence

from stub.diagnostics import say, signal_name
from stub.targets import TargetError
from stub.targets.api.requests import EVERY_THREAD, Policy, ThreadId
from stub.targets.api.stops import Signalled, Stop
from stub.targets.api.target import FileSystem
from stub.targets.core.dump import open_dump
from stub.targets.core.process import CoreProcess, CoreThread


class CoreTarget:
    description = "a core file, which is read-only"
    running = starting = switches = timing = tracing = patching = os_info = None

    def __init__(self, path: bytes, program: bytes = b"") -> None:
        """`program` is a copy of the executable, if that is not where the core says."""
        self._dump = dump = open_dump(path)
        self._process = CoreProcess(dump, program)
        self.processes = {dump.pid: self._process}
        self.policy = Policy()
        signal = dump.threads[0].signal
        ending = f" with {signal_name(signal)}" if signal else ""
        say(f"Core of {os.fsdecode(dump.name)}, dumped{ending}; pid = {dump.pid}")
        self._process.warn_of_unusable_files()

    def threads(self, pattern: ThreadId = EVERY_THREAD) -> Sequence[CoreThread]:
        threads = self._process.threads if self.processes else {}
        found = [threads.get(pattern.tid)] if pattern.tid > 0 else threads.values()
        return [thread for thread in found if thread and pattern.matches(thread.id)]

    def files(self, pid: int) -> FileSystem:
        return self._process.files

    def detach(self, pid: int) -> None:
        if self.processes.pop(pid, None) is None:
            raise TargetError(f"process {pid} is not being debugged")

    kill = detach

    def standing_stops(self) -> Sequence[Stop]:
        signal = self._dump.threads[0].signal
        return [Signalled(each.id, 0 if n else signal) for n, each in enumerate(self.threads())]

    def close(self) -> None:
        os.close(self._dump.descriptor)
