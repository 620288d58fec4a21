"""Makes one frame in the stub, with the interpreter."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register
from stub.targets.bits import low_bits
from stub.targets.bytecode import Unreadable, fetch, interpret
from stub.targets.bytecode.decode import decode
from stub.targets.tracing import Actions, Counts, Tally, Variable
from stub.targets.tracing.frames import VALUE, Block, Kind, general_registers


class TracedProcess(Protocol):
    @property
    def arch(self) -> Architecture: ...
    def read_memory(self, address: int, length: int) -> bytes: ...


class TracedThread(Protocol):
    """As much of a thread as a frame is made from."""

    @property
    def process(self) -> TracedProcess: ...
    def get(self, register: Register) -> int: ...
    def read_registers(self, registers: Sequence[Register]) -> list[bytes]: ...


def microseconds() -> int:
    return time.time_ns() // 1000


class Recording:
    """The machine that a tracepoint's expressions run on. `blocks` is what they have recorded."""

    def __init__(
        self, thread: TracedThread, variables: Mapping[int, Variable], counts: Counts, room: int
    ) -> None:
        self._thread = thread
        self._arch = thread.process.arch
        self._variables = variables
        self._counts = counts
        self._room = room
        self.byte_order = self._arch.byte_order
        self.word_size = self._arch.word_size
        self.read_memory = thread.process.read_memory
        self.pc = thread.get(self._arch.pc)
        self.blocks: list[Block] = []

    def holds(self, condition: bytes) -> bool:
        return not condition or bool(interpret.evaluate(decode(condition, tracing=True), self))

    def perform(self, actions: Actions) -> None:
        if actions.registers:
            registers = general_registers(self._arch)
            if actions.registers >> len(registers):
                registers = self._arch.register_file.registers
            values = self._thread.read_registers(registers)
            self.blocks.append(Block(Kind.REGISTERS, 0, b"".join(values)))
        for expression in actions.expressions:
            with suppress(Unreadable):  # gdb shows what lay behind a bad pointer as unavailable
                interpret.evaluate(decode(expression, tracing=True), self)

    def register(self, number: int) -> int:
        return self._thread.get(self._arch.register_file.numbered(number))

    def output(self, data: bytes) -> None:
        raise TargetError("a tracepoint cannot print")

    def record_memory(self, address: int, length: int, until_zero: bool) -> None:
        # One byte more than there is room for is enough to show that the frame does not fit.
        data = fetch(self, address, min(length, max(0, self._room + 1)), at_least=0)
        if until_zero:
            data = b"".join(data.partition(b"\0")[:2])
        if data:
            self._room -= len(data)
            self.blocks.append(Block(Kind.MEMORY, low_bits(address, 8 * self.word_size), data))

    def variable(self, number: int) -> int:
        if number in self._variables and self._variables[number].is_clock:
            return microseconds()
        return self._counts.get((Tally.VARIABLE, number), 0)

    def set_variable(self, number: int, value: int) -> None:
        self._counts[Tally.VARIABLE, number] = value

    def record_variable(self, number: int) -> None:
        self.blocks.append(Block(Kind.VARIABLE, number, VALUE.pack(self.variable(number))))
