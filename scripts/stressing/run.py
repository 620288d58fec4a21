"""What a scenario is given, and how it measures the server."""

import os
import select
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

from tests.rig.machine import TIMEOUT, compile_program
from tests.rig.processes import Server
from tests.rig.tools import children, status

_THREADS_DESCRIBED = 40


class Run:
    def __init__(self, count: int, seed: int, directory: Path) -> None:
        self.count = count
        self.seed = seed
        self.directory = directory
        self.processes = ExitStack()
        self.circumstances = ""  # A scenario may say here what led up to its failure.
        self._round_seed: int | None = None

    def rounds(self, each: int = 1) -> Iterator[Random]:
        """Each round has a seed of its own, so that it can be repeated alone.

        `each` is how much of the count one round stands for.
        """
        signal.signal(signal.SIGALRM, _give_up)
        try:
            for seed in range(self.seed, self.seed - (-self.count // each)):
                self._round_seed = seed
                signal.alarm(int(3 * TIMEOUT))
                yield Random(seed)
        finally:
            signal.alarm(0)
        self._round_seed = None

    def repeat(self, name: str) -> str:
        if self._round_seed is None:
            return f"{name}={self.count} --seed {self.seed}"
        return f"{name}=1 --seed {self._round_seed}"

    def build(self, source: str, *flags: str) -> Path:
        return compile_program(source, self.directory / Path(source).stem, *flags)

    def own(self, child):
        return self.processes.enter_context(closing(child))

    def serve(self, *options: str, prefix=()) -> Server:
        """A server with no process yet."""
        server = self.own(Server(options=["--multi", *options], prefix=prefix, cwd=self.directory))
        server.wait_until_ready()
        return server


def _give_up(*_: object) -> None:
    raise AssertionError("the round has not ended")


def read_output(server: Server) -> None:
    """Keep the server's pipe from filling up, and fail if it has printed a traceback."""
    while select.select([server.process.stdout], [], [], 0)[0] and server._read(0):
        pass
    assert "Traceback" not in server.output and "cannot leave" not in server.output


def describe_threads() -> str:
    """Where the first threads of our PID namespace stand, which explains most hangs."""
    fields, lines = ("Name", "State", "TracerPid", "SigPnd", "ShdPnd", "SigBlk"), []
    for task in sorted(Path("/proc").glob("[0-9]*/task/*"))[:_THREADS_DESCRIBED]:
        with suppress(OSError):
            words = [status(task.name, field).lstrip("0") or "0" for field in fields]
            lines.append(" ".join([task.name, *words, (task / "wchan").read_text()]))
    return "\n".join([" ".join(["Id", *fields, "Waits"]), *lines])


class Gauge:
    """Measures the process that does a server's work, behind the one that was started."""

    def __init__(self, server: Server) -> None:
        (self._pid,) = children(server.pid)

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self._pid}/fd"))

    def megabytes(self, field: str = "VmRSS") -> float:
        return int(status(self._pid, field)) / 1024

    def seconds(self) -> float:
        """Of CPU time, which other work on the machine hardly changes."""
        return int(Path(f"/proc/{self._pid}/schedstat").read_text().split()[0]) / 1e9
