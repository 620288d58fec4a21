"""The programs that check their own results: which part to run, and what came of it."""

import ast
import re
import time
from pathlib import Path
from random import Random

from .selection import LEFT_OUT, SLICES, STRESSORS

_STRESSORS_AT_ONCE = 3
_SECONDS_ALONE, _SECONDS_DEBUGGED = 1, 3
_MOST_SIGNALS = 4096
_MOST_KILOBYTES = 8 << 20  # This is of address space, of which threads reserve a great deal.


def contained(command: list[str], folder: Path) -> list[str]:
    """Give a command the same surroundings whoever starts it. Each step is an exec."""
    limits = f"ulimit -c 0 && ulimit -v {_MOST_KILOBYTES}"
    script = f'cd "$0" && {limits} && exec "$@" </dev/null >output 2>&1'
    environment = ["env", "-i", "PATH=/usr/bin:/bin", "LANG=C.UTF-8", f"TMPDIR={folder}"]
    # The tests set the host's name, and the stressors make System V objects.
    private = ["unshare", "--uts", "--ipc"]
    # Root's stressors would otherwise take real-time priority, and starve the whole machine.
    private += ["setpriv", "--bounding-set=-sys_nice,-sys_time,-sys_module"]
    # Queued signals count against the user, so one stressor could use up everyone's.
    private += ["prlimit", f"--sigpending={_MOST_SIGNALS}"]
    return ["/bin/sh", "-c", script, str(folder), *environment, *private, *command]


def text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


class PythonTests:
    works_in_children = False

    def __init__(self, module: str, random: Random) -> None:
        slices = SLICES[module]
        index = random.randrange(slices)
        self.name = f"CPython's {module}, slice {index + 1} of {slices}"
        runner = str(Path(__file__).with_name("run_cases.py"))
        arguments = [f"test.{module}", str(index), str(slices), *LEFT_OUT]
        self.command = ["/usr/bin/python3", "-I", "-B", runner, *arguments]
        self.command_alone = self.command

    def progress(self, folder: Path) -> float:
        """The share of the work that has been begun."""
        journal = text_of(folder / "journal")
        total = re.match(r"cases (\d+)\n", journal)
        return journal.count("\nstart ") / int(total[1]) if total else 0

    def current_case(self, folder: Path) -> str:
        return ["(start)", *re.findall(r"^start (\S+)", text_of(folder / "journal"), re.M)][-1]

    def results(self, folder: Path) -> dict[str, str]:
        return dict(re.findall(r"^result (\S+) (\S+)", text_of(folder / "journal"), re.M))

    def evidence(self, folder: Path, case: str) -> str:
        traces = re.findall(rf"^trace {re.escape(case)} (.*)", text_of(folder / "journal"), re.M)
        return "".join(map(ast.literal_eval, traces))


class StressNg:
    works_in_children = True

    def __init__(self, turn: int) -> None:
        """Successive turns go through all the stressors, and then group them differently."""
        lap, first = divmod(turn * _STRESSORS_AT_ONCE, len(STRESSORS))
        order = Random(lap).sample(list(STRESSORS), len(STRESSORS))
        self._stressors = (order * 2)[first : first + _STRESSORS_AT_ONCE]
        self.name = f"stress-ng's {', '.join(self._stressors)}"
        command = ["stress-ng", "--verify", "--verbose", "--no-oom-adjust"]
        for name in self._stressors:
            command += [f"--{name}", "1", *STRESSORS[name].split()]
        # A stressor repeats its work until the time is up, and does far more of it alone.
        self.command = [*command, f"--timeout={_SECONDS_DEBUGGED}"]
        self.command_alone = [*command, f"--timeout={_SECONDS_ALONE}"]
        self._started = 0.0

    def progress(self, folder: Path) -> float:
        """It is made to look twice as quick, so that the placements follow each other closely."""
        if not self._started and "started" in text_of(folder / "output"):
            self._started = time.monotonic()
        return self._started and 2 * (time.monotonic() - self._started) / _SECONDS_DEBUGGED

    def current_case(self, folder: Path) -> str:
        return "all at once"

    def results(self, folder: Path) -> dict[str, str]:
        output = text_of(folder / "output")
        results = {name: _verdict(name, output) for name in self._stressors}
        ending = re.search(r"\w+ run completed", output)
        return results | ({"(end)": ending[0]} if ending else {})

    def evidence(self, folder: Path, case: str) -> str:
        return _lines_of(case, text_of(folder / "output"))


def _lines_of(stressor: str, output: str) -> str:
    return "\n".join(line for line in output.splitlines() if f" {stressor}:" in line)


def _verdict(stressor: str, output: str) -> str:
    """stress-ng starts some workers again when they crash, and says so only in passing."""
    lines = _lines_of(stressor, output)
    signs = re.findall(r"\b(fail|error):|(skipping)|died.*(SIG(?:SEGV|BUS|ILL|TRAP|SYS))", lines)
    return "+".join(sorted({"".join(sign) for sign in signs})) or "passed"


Program = PythonTests | StressNg


def program_for(seed: int, random: Random) -> Program:
    """Successive seeds take turns, so that a run spreads evenly over all the programs."""
    turn, is_stress_ng = divmod(seed, 2)
    if is_stress_ng:
        return StressNg(turn)
    return PythonTests(list(SLICES)[turn % len(SLICES)], random)
