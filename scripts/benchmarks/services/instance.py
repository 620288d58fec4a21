"""One service, running under a load that never pauses."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..processes import Background, Failed, background, last_words, output_of
from ..rig import Rig
from . import layout
from .catalogue import QUIET, Service

LIFETIME = 3600  # seconds
PATIENCE = 10  # seconds, to answer or to end
# To wrk a slow answer is a timeout, which is no error here.
LOAD_ERRORS = r"Socket errors.*(connect|read|write) [1-9]|Non-2xx|ERR |[Ee]rror:"


def requests_so_far() -> int:
    """Count the requests of whichever load is running, at any moment and without disturbing it.

    The tools report only at their end, or once a second. But each request and each reply is one
    TCP segment with data, and nothing else in the namespace sends any.
    """
    names, values = map(str.split, Path("/proc/net/netstat").read_text().splitlines()[:2])
    return int(values[names.index("TCPOrigDataSent")]) // 2


def on_cpu(index: int) -> tuple[str, ...]:
    """The scheduler's choice of who shares a CPU would change the speed more than a point does."""
    return ("taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[index]))


@dataclass
class Instance:
    service: Service
    pid: int  # of the process that answers
    load: Background

    @cached_property
    def symbols(self) -> dict[str, int]:
        return layout.symbols(self.pid)

    @cached_property
    def quiet(self) -> int:
        return layout.middle_of(self.pid, QUIET.encode())

    def address(self, name: str) -> int:
        if name not in self.symbols:
            raise Failed(f"{self.service.title} has no symbol {name}")
        return self.symbols[name]

    def speed(self, seconds: float) -> float:
        """Return the requests a second from now on."""
        before, started = requests_so_far(), time.perf_counter()
        time.sleep(seconds)
        speed = (requests_so_far() - before) / (time.perf_counter() - started)
        check_running(self.load)
        return speed


def check_running(load: Background) -> None:
    if load.process.poll() is not None:
        raise Failed(f"the load ended: {last_words(load.finish())}")


def await_answers(load: Background) -> None:
    """Wait for more requests than all the connections could send without a reply."""
    enough, deadline = requests_so_far() + 500, time.monotonic() + PATIENCE
    while requests_so_far() < enough:
        check_running(load)
        if time.monotonic() > deadline:
            raise Failed("the service does not answer")
        time.sleep(0.01)


def interrupt(running: Background) -> None:
    """Let wrk print its errors, and PostgreSQL take its children and its shared memory with it."""
    running.process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        running.process.wait(PATIENCE)


@contextmanager
def started(service: Service, rig: Rig, as_user: bool) -> Iterator[int]:
    rig.work.chmod(0o711)
    user = service.as_user() if as_user or not service.runs_as_root else ()
    with background([*on_cpu(-1), *user, *service.command(rig)], LIFETIME, service.title) as server:
        try:
            server.await_line(service.ready)
            if service.fill:
                output_of(service.fill)
            yield server.process.pid
        finally:
            interrupt(server)


@contextmanager
def loaded(service: Service, rig: Rig, as_user: bool) -> Iterator[Instance]:
    command = [*on_cpu(-1 if service.shares_cpu_with_load else 0), *service.load]
    with (
        started(service, rig, as_user) as pid,
        background(command, LIFETIME, service.load[0]) as load,
    ):
        load.collector.start()
        await_answers(load)
        time.sleep(service.warm_up)
        worker = int(output_of(service.find_worker)) if service.find_worker else pid
        yield Instance(service, worker, load)
        interrupt(load)
        load.collector.join(PATIENCE)
        if errors := [line for line in load.lines if re.search(LOAD_ERRORS, line)]:
            raise Failed(f"{load.name} saw errors: {last_words(''.join(errors))}")
