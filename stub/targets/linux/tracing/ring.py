"""The ring where a tracepoint's pads leave frames and keep counts, and those pads' recipe.

The stub has a mapping of its own, so the frames outlast a crash. A forked child gets none.
"""

import mmap
from collections.abc import Sequence

from stub.targets import TargetError, futex
from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.opcodes import VARIABLES
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import RemoteSyscalls
from stub.targets.linux.kernel import libc
from stub.targets.spans import span
from stub.targets.tracing import Counted, Counts, Tally, Tracepoint, plans
from stub.targets.tracing.buffer import TraceBuffer
from stub.targets.tracing.experiment import Experiment
from stub.targets.tracing.frames import WORD, general_registers
from stub.targets.tracing.plans import CELL_SIZE, FILL, FRAMES, Plan, Task

_SMALLEST, _LARGEST = 1 << 16, 1 << 26
_NAME = b"trapline-trace"
# This is far from where the kernel puts the program's own mappings, so that those do not move.
_HINT = 0x22_0000_0000
_LOOKS_AT_LOCK = 500


class Ring:
    def __init__(self, injector: Injector, remote: RemoteSyscalls, wanted: int) -> None:
        self._capacity = min(max(wanted, _SMALLEST), _LARGEST)
        self._cells: dict[Counted, int] = {}
        size, rights = FRAMES + self._capacity, mmap.PROT_READ | mmap.PROT_WRITE
        with injector.memory_file(remote, _NAME) as file:
            self._memory = _map_here(f"/proc/{remote.tracee.tid}/fd/{file}", size)
            self.address = remote.map_file(_HINT, size, rights, mmap.MAP_SHARED, file)
        remote.call("madvise", self.address, size, mmap.MADV_DONTFORK)
        self.addresses = span(self.address, size)
        self._words = memoryview(self._memory)[:FRAMES].cast("Q")

    def cell(self, counted: Counted, value: int) -> int:
        """Return the address at which pads keep a count. A new one starts at `value`."""
        if counted not in self._cells:
            offset = plans.CELLS + CELL_SIZE * len(self._cells)
            if offset >= FRAMES:
                raise NoPad("too many tracepoints and variables are in pads already")
            self._cells[counted] = offset
            self._words[offset // WORD] = value
        return self.address + self._cells[counted]

    def shut(self) -> bool:
        """Let no pad begin. Return whether any that had begun has finished."""
        self._words[plans.GATE // WORD] = 1
        _fence()
        finished = any(not self._words[0] for _ in range(_LOOKS_AT_LOCK))
        _fence()
        return finished

    def unlock(self) -> None:
        self._words[0] = 0

    def take(self, buffer: TraceBuffer, counts: Counts) -> None:
        """Move the frames to the buffer, and read the counts. The ring must be shut."""
        frames, length = divmod(self._words[FILL // WORD], plans.FRAME_UNIT)
        if length:
            buffer.add(self._memory[FRAMES : FRAMES + length], frames)
        self._words[FILL // WORD] = 0
        for counted, offset in self._cells.items():
            counts[counted] = self._words[offset // WORD]

    def open(self, room: int, counts: Counts) -> None:
        """Let pads go on from these counts, and write up to `room` bytes."""
        for counted, offset in self._cells.items():
            self._words[offset // WORD] = counts[counted]
        self._words[plans.LIMIT // WORD] = min(room, self._capacity)
        _fence()
        self._words[plans.GATE // WORD] = 0


def _map_here(path: str, size: int) -> mmap.mmap:
    try:
        with open(path, "r+b") as file:
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise TargetError(f"cannot share memory by way of {path}: {error.strerror}") from None


def _fence() -> None:
    """Python has no memory barrier. The kernel makes a full one before it looks for waiters."""
    libc.syscall("futex", 0, futex.WAKE | futex.PRIVATE, 1)


def check_fit_for_pad(
    tracepoints: Sequence[Tracepoint], experiment: Experiment, arch: Architecture
) -> None:
    if arch.word_size != WORD:
        raise NoPad(f"there are no pads for {arch.gdb_name} programs")
    for tracepoint in tracepoints:
        if tracepoint.step_count:
            raise NoPad("it has a while-stepping action")
        others = tracepoint.at_hit.registers >> len(general_registers(arch))
        if others and tracepoint.fast_length is None:
            raise NoPad("it collects more than the general registers; ftrace leaves the rest out")
    used = _variables(tracepoints)
    if any(v.is_clock and number in used for number, v in experiment.variables.items()):
        raise NoPad("it reads $trace_timestamp")


def recipe(tracepoints: Sequence[Tracepoint], experiment: Experiment, ring: Ring) -> Plan:
    def cell(tally: Tally, owner: int | Tracepoint) -> int:
        return ring.cell((tally, owner), experiment.counts[tally, owner])

    def task(each: Tracepoint) -> Task:
        work = each.condition, bool(each.at_hit.registers), each.at_hit.expressions, each.pass_count
        return Task(each.number, *work, cell(Tally.HITS, each), cell(Tally.BYTES, each))

    tasks = tuple(map(task, tracepoints))
    variables = tuple((number, cell(Tally.VARIABLE, number)) for number in _variables(tracepoints))
    return Plan(ring.address, tasks, variables)


def _variables(tracepoints: Sequence[Tracepoint]) -> list[int]:
    codes = (code for t in tracepoints for code in (t.condition, *t.at_hit.expressions) if code)
    instructions = (each for code in codes for each in decode(code, tracing=True).instructions)
    return sorted({each.operand for each in instructions if each.op in VARIABLES})
