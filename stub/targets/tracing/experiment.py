"""A trace experiment: its definition, its state and its frames. It outlasts client and process."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.tracing import Cause, Counts, Ending, Tally, Tracepoint, Variable, buffer, frames
from stub.targets.tracing.recording import Recording, TracedThread, microseconds

MAX_TRACEPOINTS = 10_000


class Instruments(Protocol):
    """What a target has put in a process for a run."""

    def held(self) -> AbstractContextManager[None]:
        """Bring the experiment up to date, and keep the process from changing it meanwhile."""

    def update(self, address: int) -> None:
        """Serve the tracepoints that are now active at an address, or raise TargetError."""

    def withdraw(self) -> None: ...


class Experiment:
    """During a run the process updates this too, so use it only inside `with held()`."""

    def __init__(self) -> None:
        self.buffer = buffer.TraceBuffer()
        self.outlasts_client = False
        self.notes: dict[bytes, bytes] = {}
        self.arch: Architecture | None = None
        self._instruments: Instruments | None = None
        self.clear()

    def clear(self) -> None:
        self.stop(Ending(Cause.REQUEST))
        self.tracepoints: dict[tuple[int, int], Tracepoint] = {}  # by number and address
        self._by_address: dict[int, dict[int, Tracepoint]] = {}
        self.variables: dict[int, Variable] = {}
        self.read_only: list[range] = []
        self._reset()

    def _reset(self) -> None:
        self.buffer.clear()
        self.counts: Counts = Counter()
        for number, variable in self.variables.items():
            self.define_variable(number, variable)
        self.ending = Ending(Cause.NOT_RUN)
        self.start_time = self.stop_time = 0
        self.notes.pop(b"tstop", None)

    @property
    def running(self) -> bool:
        return self._instruments is not None

    def held(self) -> AbstractContextManager[None]:
        return self._instruments.held() if self._instruments else nullcontext()

    def define_variable(self, number: int, variable: Variable) -> None:
        self.variables[number] = variable
        self.counts[Tally.VARIABLE, number] = variable.initial

    def value(self, number: int) -> int | None:
        if number in self.variables and self.variables[number].is_clock:
            return microseconds()
        return self.counts.get((Tally.VARIABLE, number))

    def define(self, tracepoint: Tracepoint) -> None:
        if len(self.tracepoints) >= MAX_TRACEPOINTS:
            raise TargetError(f"a trace can have at most {MAX_TRACEPOINTS} tracepoints")
        self.tracepoints[tracepoint.number, tracepoint.address] = tracepoint
        self._by_address.setdefault(tracepoint.address, {})[tracepoint.number] = tracepoint
        self.changed(tracepoint)

    def changed(self, tracepoint: Tracepoint) -> None:
        if self._instruments:
            try:
                self._instruments.update(tracepoint.address)
            except TargetError:
                tracepoint.enabled = False
                raise

    def active_at(self, address: int) -> list[Tracepoint]:
        here = self._by_address[address].values()
        return [tracepoint for tracepoint in here if tracepoint.enabled and tracepoint.complete]

    def start(self, instruments: Instruments, arch: Architecture) -> None:
        self._reset()
        self._instruments, self.arch, self.start_time = instruments, arch, microseconds()
        for tracepoint in self.tracepoints.values():
            tracepoint.complete = True
        for address, numbers in self._by_address.items():
            try:
                instruments.update(address)
            except TargetError as error:
                self.stop(Ending(Cause.ERROR, min(numbers), str(error)))
                raise TargetError(f"tracepoint {min(numbers)}: {error}") from None

    def stop(self, ending: Ending) -> None:
        if instruments := self._instruments:
            self._instruments, self.ending, self.stop_time = None, ending, microseconds()
            instruments.withdraw()

    def hit(self, tracepoint: Tracepoint, thread: TracedThread) -> bool:
        """A thread has reached a tracepoint. Return whether that made a frame."""
        if self._has_had_its_passes(tracepoint) or not self._collect(tracepoint, thread, False):
            return False
        self.counts[Tally.HITS, tracepoint] += 1
        if not tracepoint.step_count:
            self.end_pass(tracepoint)
        return True

    def step(self, tracepoint: Tracepoint, thread: TracedThread) -> None:
        self._collect(tracepoint, thread, stepping=True)

    def end_pass(self, tracepoint: Tracepoint) -> None:
        if self._has_had_its_passes(tracepoint):
            self.stop(Ending(Cause.PASS_COUNT, tracepoint.number))

    def _has_had_its_passes(self, tracepoint: Tracepoint) -> bool:
        return 0 < tracepoint.pass_count <= self.counts[Tally.HITS, tracepoint]

    def _collect(self, tracepoint: Tracepoint, thread: TracedThread, stepping: bool) -> bool:
        if not self.running:
            return False
        recording = Recording(thread, self.variables, self.counts, self.buffer.room)
        try:
            if not (stepping or recording.holds(tracepoint.condition)):
                return False
            recording.perform(tracepoint.at_step if stepping else tracepoint.at_hit)
        except TargetError as error:
            self.stop(Ending(Cause.ERROR, tracepoint.number, str(error)))
            return False
        data = frames.Frame(tracepoint.number, recording.pc, recording.blocks).encode()
        if len(data) > self.buffer.room:
            self.stop(Ending(Cause.FULL))
            return False
        self.buffer.add(data, 1)
        self.counts[Tally.BYTES, tracepoint] += len(data)
        return True
