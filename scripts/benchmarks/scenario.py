"""One debugging job as data, and how to run it against a server and check it."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from .processes import Failed, background, last_words, run_gdb
from .relay import delaying_relay
from .rig import Data, Rig

INSIDE_GDB = Path(__file__).with_name("inside_gdb.py")
CONNECT = "target remote 127.0.0.1:{port}"
LOCAL_FILES = ("set sysroot {sysroot}", "set debug-file-directory", "file {program}")
RUN_TO_READY = (*LOCAL_FILES, CONNECT, "tbreak ready", "continue")


@dataclass(frozen=True, eq=False)
class Scenario:
    """A program, and what gdb does with it.

    Arguments, commands and checks are format strings: {n} is the amount of work, and {input} the
    file that holds `data`. Afterwards the program runs on to its end, and must print the result
    that it prints undebugged.
    """

    program: str
    arguments: tuple[str, ...]
    timed: tuple[str, ...]
    prepare: tuple[str, ...] = ()
    # Python expressions in the words of inside_gdb.py, each with the value it must then have.
    checks: dict[str, str] = field(default_factory=dict)
    opening: tuple[str, ...] = RUN_TO_READY
    attach: bool = False
    level: str = "O0"  # of optimisation
    compiler_options: tuple[str, ...] = ()
    server_options: tuple[str, ...] = ()
    round_trip: float = 0  # seconds that the link between gdb and the server adds
    data: Data | None = None
    # Given the file "output" that gdb wrote, and the data: is the output right?
    compare: Callable[[bytes, bytes], bool] | None = None

    def command(self, rig: Rig, amount: int) -> list[str]:
        values = self.values(rig, amount)
        return [values["program"], *(argument.format(**values) for argument in self.arguments)]

    def values(self, rig: Rig, amount: int) -> dict[str, object]:
        source = rig.input_file(self.data) if self.data else None
        program = rig.program(self.program, self.level, *self.compiler_options)
        paths = {"program": program, "input": source, "sysroot": rig.sysroot, "work": rig.work}
        return {"n": amount, **paths}

    def gdb_commands(self, **values: object) -> list[str]:
        checks = [f"python expect({what!r}, {wanted})" for what, wanted in self.checks.items()]
        commands = [
            *self.opening,
            *self.prepare,
            "python start_clock()",
            *self.timed,
            "python stop_clock()",
            *checks,
            "python report_peak_memory({server})",
            "delete",
            "detach" if self.attach else "continue",
        ]
        return [f"source {INSIDE_GDB}", *(command.format(**values) for command in commands)]


@dataclass(frozen=True)
class Outcome:
    seconds: float  # of the timed commands
    start_up: float  # seconds from launching the server to its `Listening` line
    peak_bytes: float
    gdb_output: str
    program_output: str


def run(scenario: Scenario, rig: Rig, server: str, amount: int) -> Outcome:
    command = scenario.command(rig, amount)
    with ExitStack() as stack:
        service, target = None, command
        if scenario.attach:
            service = stack.enter_context(background([*rig.there, *command]))
            service.await_line("started")
            target = ["--attach", str(service.process.pid)]
        options = [*scenario.server_options, "--once", rig.listen]
        stub = stack.enter_context(background([*rig.there, server, *options, *target]))
        port = int(stub.await_line(r"Listening on port (\d+)")[1])
        start_up = time.perf_counter() - stub.started
        if scenario.round_trip:
            port = stack.enter_context(delaying_relay(port, scenario.round_trip))
        values = scenario.values(rig, amount)
        commands = scenario.gdb_commands(port=port, server=stub.process.pid, **values)
        gdb_output = run_gdb(rig.gdb, commands, rig.work)
        server_output = stub.finish()
        program_output = service.finish() if service else server_output
    check_result(program_output, rig.undebugged_result(command))
    check_output_file(scenario, rig)
    figures = re.findall(r"^FIGURE (\w+) (\S+)$", gdb_output, re.MULTILINE)
    outputs = {"gdb_output": gdb_output, "program_output": program_output}
    return Outcome(start_up=start_up, **outputs, **{k: float(v) for k, v in figures})


def check_result(output: str, wanted: str) -> None:
    if wanted not in output.splitlines():
        raise Failed(f"the program did not print {wanted}: {last_words(output)}")


def check_output_file(scenario: Scenario, rig: Rig) -> None:
    if not scenario.compare:
        return
    path = rig.work / "output"
    output = path.read_bytes()
    path.unlink()
    if not scenario.compare(output, rig.input_file(scenario.data).read_bytes()):
        raise Failed("the file that gdb wrote does not hold the program's data")
