"""Conditions and commands of breakpoints, run in the stub."""

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.linux.points.records import Record
from stub.targets.linux.thread import LinuxThread


class _Machine:
    def __init__(self, thread: LinuxThread) -> None:
        self._thread = thread
        self._space = thread.process.space
        self.byte_order = self._space.arch.byte_order
        self.word_size = self._space.arch.word_size
        self.read_memory = self._space.read
        self.output = self._space.options.output

    def register(self, number: int) -> int:
        registers = self._space.arch.register_file.registers
        if number >= len(registers):
            raise TargetError(f"there is no register {number}")
        return self._thread.get(registers[number]) % (1 << 64)


def should_stop(thread: LinuxThread, record: Record) -> bool:
    """Give a breakpoint its turn: test its conditions, count the hit and run its commands."""
    script, machine = record.script, _Machine(thread)
    try:
        if script.conditions and not any(evaluate(decode(c), machine) for c in script.conditions):
            thread.process.space.planner.note_miss(record)
            return False
    except TargetError:
        return True  # gdb evaluates the condition again, and shows the error
    record.hits += 1
    try:
        for command in script.commands:
            evaluate(decode(command), machine)
    except TargetError as error:
        warn(f"a command of the {record.point.describe()} failed: {error}")
    return not script.commands
