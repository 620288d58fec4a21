"""The conditions and commands of breakpoints, run in the stub."""

from collections.abc import Callable

from stub.diagnostics import notify
from stub.targets import TargetError
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.record import Record
from stub.targets.linux.tracee import Tracee


class _Machine:
    def __init__(self, tracee: Tracee, output: Callable[[bytes], None]) -> None:
        self._tracee = tracee
        self.byte_order = tracee.arch.byte_order
        self.word_size = tracee.arch.word_size
        self.read_memory = tracee.read
        self.output = output

    def register(self, number: int) -> int:
        register = self._tracee.arch.register_file.numbered(number)
        return self._tracee.registers.get(register) % (1 << 64)


def run_script(tracee: Tracee, record: Record, installer: Installer) -> bool:
    """Test a breakpoint's conditions, count the hit and run its commands. Return True to stop."""
    script, machine = record.script, _Machine(tracee, installer.options.output)
    try:
        if script.conditions and not any(evaluate(decode(c), machine) for c in script.conditions):
            installer.table.note_miss(record)
            return False
    except TargetError:
        return True  # gdb evaluates the condition again, and shows the error.
    record.count_hit()
    try:
        for command in script.commands:
            evaluate(decode(command), machine)
    except TargetError as error:
        notify(f"a command of the {record.point.describe()} failed: {error}")
    return not script.commands
