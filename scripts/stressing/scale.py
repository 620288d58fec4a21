"""The server's CPU time and memory grow no faster than what it is asked to handle."""

import re
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.rig.driver import Driver, never
from tests.rig.processes import Child
from tests.rig.tools import addresses

from .run import Gauge, Run

_STEP = 4
# Of the step: linear growth gives 1, and quadratic gives the step itself.
_SLACK = 2
# Below these, a figure is noise.
_LEAST_SECONDS, _LEAST_MEGABYTES = 0.05, 2.0
_MEGABYTE = 1 << 20


class Job(NamedTuple):
    driver: Driver
    child: Child
    symbols: dict[str, int]
    printed: list[int]
    size: int

    def run_to_finish(self) -> None:
        self.driver.insert([f"0,{self.symbols['finish']:x},1"])
        self.child.send("\n")
        assert "break:" in self.driver("vCont;c")


def _threads(job: Job) -> None:
    assert job.driver.document("threads", piece=_MEGABYTE).count(b"<thread ") == job.size + 1
    job.run_to_finish()


def _breakpoints(job: Job) -> None:
    """Each is reached, and found to be false."""
    start, zero = job.symbols["sled"], job.symbols["__dso_handle"]
    width = (job.symbols["sled_end"] - start) // 10_000
    job.driver.insert(f"0,{start + n * width:x},1{never(zero)}" for n in range(job.size))
    job.run_to_finish()


def _libraries(job: Job) -> None:
    assert job.driver.document("libraries-svr4", piece=_MEGABYTE).count(b'name="./') == job.size
    job.driver.insert(f"0,{address:x},1" for address in job.printed)
    job.run_to_finish()


def _megabytes(job: Job) -> None:
    """Every megabyte is the same, so only the first reply has to be decoded."""
    requests = [f"x{job.printed[0] + n * _MEGABYTE:x},{_MEGABYTE:x}" for n in range(job.size)]
    assert len(job.driver.binary(requests[0])) == 1 + _MEGABYTE
    first = b""
    for request in requests:
        job.driver.send(request)
        reply = bytearray()
        while reply[-3:-2] != b"#":
            reply += (piece := job.driver.socket.recv(2 * _MEGABYTE))
            assert piece, "the server hung up"
        assert reply == (first := first or reply)


_FULL_SIZES = {_threads: 10_000, _breakpoints: 10_000, _libraries: 1000, _megabytes: 4096}


def stress(run: Run) -> str:
    assert run.count <= 100, "the count is a percentage"
    program = run.build("safety/large.c", "-no-pie")
    library = run.build("safety/offer.c", "-shared", "-fPIC")
    for n in range(_FULL_SIZES[_libraries] * run.count // 100):
        shutil.copy(library, run.directory / f"{n}.so")
    return "; ".join(_compare(run, program, work) for work in _FULL_SIZES)


def _compare(run: Run, program: Path, work: Callable[[Job], None]) -> str:
    size = _FULL_SIZES[work] * run.count // 100
    small, large = (_cost(run, program, work, n) for n in (size // _STEP, size))
    figures = (
        f"{size // _STEP} and {size} {work.__name__[1:]}: "
        f"{small[0]:.2f} and {large[0]:.2f} s, {small[1]:.0f} and {large[1]:.0f} MB"
    )
    for before, after, least in zip(small, large, (_LEAST_SECONDS, _LEAST_MEGABYTES), strict=True):
        assert after <= max(before, least) * _STEP * _SLACK, figures
    return figures


def _cost(run: Run, program: Path, work: Callable[[Job], None], size: int) -> tuple[float, float]:
    """From before the attach until after the detach."""
    with (
        closing(Child([program, work.__name__[1:], size], cwd=run.directory)) as child,
        closing(run.serve()) as server,
        closing(Driver(server.port)) as driver,
    ):
        child.expect("READY")
        printed = [int(text, 16) for text in re.findall(r"at (\w+)", child.output)]
        gauge = Gauge(server)
        seconds, megabytes = gauge.seconds(), gauge.megabytes()
        driver.greet().attach(child.pid)
        work(Job(driver, child, addresses(program), printed, size))
        driver.detach()
        return gauge.seconds() - seconds, gauge.megabytes("VmHWM") - megabytes
