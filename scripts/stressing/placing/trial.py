"""One run of a program under trapline, while placements come and go."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.rig.machine import TIMEOUT
from tests.rig.processes import Child
from tests.rig.protocol import hexed
from tests.rig.tools import children, eventually, is_gone

from ..run import Run, read_output
from .choice import Point, choose_points
from .client import Client, pid_of
from .programs import Program, contained
from .survey import survey

_PLACEMENTS = 14
_SHORTEST, _LONGEST, _MOST_HITS = 0.03, 0.3, 100
_POLL = 0.003
_RIGHTLY_STEPPED = "will be stepped.*(io_uring|restartable|robust lock|at any time|same memory)"


class Manner(NamedTuple):
    non_stop: bool
    attached: bool
    keeps_children: bool
    sees_signals: bool
    detaches: bool
    disabled: list[str]


def choose_manner(program: Program, random: Random) -> Manner:
    non_stop, attached, keeps = (random.random() < 0.5 for _ in range(3))
    sees_signals, detaches = (random.random() < 0.25 for _ in range(2))
    disabled = random.choice([[], [], ["hardware"], ["hardware"], ["perf"]])
    keeps = keeps or program.works_in_children
    return Manner(non_stop, attached, keeps, sees_signals, detaches, disabled)


class Trial:
    def __init__(self, program: Program, folder: Path, random: Random) -> None:
        self._program, self._folder, self._random = program, folder, random
        self.manner = choose_manner(program, random)
        self.history: list[str] = []
        self.tally = Counter[str]()
        self.transcript: Iterable[str] = ()
        self._excuses = [_RIGHTLY_STEPPED]

    def carry_out(self, run: Run) -> int | None:
        """Return the exit status, unless only the server could learn it."""
        manner = self.manner
        self._server = run.serve(*(f"--disable={name}" for name in manner.disabled))
        how = {"sees_forks": manner.keeps_children, "sees_signals": manner.sees_signals}
        self._client = run.own(Client(self._server.port, non_stop=manner.non_stop, **how))
        self.transcript = self._client.greet().transcript
        child = self._attach(run) if manner.attached else self._launch()
        self._place_until_done()
        self._client.halt()
        self._client.detach()
        eventually(lambda: is_gone(self._pid))
        self._check_server()
        crashes = self._client.crashes
        # CPython's tests crash some children on purpose, and check how they end.
        assert not (crashes and self._program.works_in_children), f"a worker crashed: {crashes}"
        return child.process.wait() if child else _status(self._client.endings.get(self._pid))

    def _launch(self) -> None:
        words = contained(self._program.command, self._folder)
        self._client.order("QStartupWithShell:0")
        self._pid = self._client.take_on(f"vRun;{';'.join(map(hexed, words))}")
        assert self._pid, "the launch was refused"

    def _attach(self, run: Run) -> Child:
        child = run.own(Child(contained(self._program.command, self._folder)))
        self._pid = child.pid
        while not (self._program.progress(self._folder) or is_gone(child.pid)):
            time.sleep(_POLL)
        for pid in _family(child.pid) if self._program.works_in_children else [child.pid]:
            if not self._client.take_on(f"vAttach;{pid:x}"):
                assert is_gone(pid), f"attaching to {pid} was refused"
                self._excuses.append(rf"cannot attach.*\b{pid}\b")
        return child

    @property
    def _is_over(self) -> bool:
        return self._pid not in self._client.processes

    def _place_until_done(self) -> None:
        """Placements keep pace with the program, or they would all fall on its first moments."""
        last = self._random.randrange(_PLACEMENTS // 2, _PLACEMENTS) if self.manner.detaches else -1
        while (placed := self.tally["placements"]) < _PLACEMENTS:
            self._client.clear()
            self._run_until(placed / _PLACEMENTS)
            if self._is_over:
                return
            self._place()
            if self.tally["placements"] == last:
                return  # The points are left for the detach to take out.
        self._client.clear()
        self._run_until(float("inf"))

    def _run_until(self, progress: float) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not self._is_over and self._program.progress(self._folder) <= progress:
            assert time.monotonic() < deadline, "the program hangs"
            self._serve()

    def _serve(self) -> None:
        deadline = time.monotonic() + _POLL
        while not self._is_over and time.monotonic() < deadline:
            self._client.serve(_POLL)
        read_output(self._server)

    def _place(self) -> None:
        # A generator of its own keeps later choices the same, whatever this one finds in memory.
        client, random = self._client, Random(self._random.random())
        pid = self._insert_points(random)
        if not client.placed:
            self._serve()
            return
        deadline = time.monotonic() + random.uniform(_SHORTEST, _LONGEST)
        enough = client.hits + _MOST_HITS
        while not self._is_over and client.hits < enough and time.monotonic() < deadline:
            self._serve()
        client.halt()
        self.tally.update(["placements", *client.mechanisms(pid)])

    def _insert_points(self, random: Random) -> int | None:
        client = self._client
        client.halt()
        threads = client.threads()
        workers = [thread for thread in threads if pid_of(thread) != self._pid]
        if not threads:
            return None
        thread = random.choice((self._program.works_in_children and workers) or threads)
        pid = pid_of(thread)
        # One thread stands still, so that the process does not exec between survey and insertion.
        if not (client.halt(thread) and pid in client.processes and client(f"Hg{thread}") == "OK"):
            return None
        points = choose_points(survey(client, thread), random)
        case = self._program.current_case(self._folder)
        self.history.append(f"in {case}, process {pid}: {', '.join(map(str, points))}")
        for point in points:
            if (reply := client.place(point)) != "OK":
                self._excuse(point, reply)
        return pid

    def _excuse(self, point: Point, reply: str) -> None:
        """A process that is running may have unmapped the memory, or ended, since the survey."""
        ends = (point.address, point.address + point.length - 1)
        is_there = all(re.fullmatch("[0-9a-f]{2}", self._client(f"m{at:x},1")) for at in ends)
        assert not is_there, f"{point} got {reply!r}"
        self._excuses.append(f"cannot insert.*{point.address:#x}")

    def _check_server(self) -> None:
        read_output(self._server)
        assert self._server.process.poll() is None, "the server has ended"
        for line in re.findall(".*cannot.*", self._server.output + self._client.console):
            assert any(re.search(excuse, line) for excuse in self._excuses), line


def _family(pid: int) -> list[int]:
    """Children come first, so that none is already traced through its parent's fork."""
    with suppress(OSError):
        return [*(member for child in children(pid) for member in _family(child)), pid]
    return []


def _status(ending: str | None) -> int | None:
    """A signal is negative, and has gdb's number."""
    return ending and int(ending[1:], 16) * (-1 if ending[0] == "X" else 1)
