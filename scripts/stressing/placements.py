"""Programs that check their own results must get the same ones with points placed at random."""

import shutil
from collections import Counter
from pathlib import Path
from random import Random

from tests.rig.machine import CPU
from tests.rig.processes import Child

from .placing.programs import Program, contained, program_for, text_of
from .placing.trial import Trial
from .run import Run

_MECHANISMS = ("guard", "trap", "pad", "trigger")
_SHOWN_PLACEMENTS, _SHOWN_DIFFERENCES, _SHOWN_OF_OUTPUT = 4, 3, 1000


def stress(run: Run) -> str:
    """A round is one program, run to its end, so the count may be overshot a little."""
    if CPU != "x86_64":
        return "skipped: the client here expects watchpoints to stop after the access, as on x86"
    tally = Counter[str]()
    for seed, random in enumerate(run.rounds(), run.seed):
        tally += _compare(run, program_for(seed, random), random)
        run.processes.close()
        if tally["placements"] >= run.count:
            break
    kinds = ", ".join(f"{tally[name]} with a {name}" for name in _MECHANISMS)
    return (
        f"{tally['placements']} placements ({kinds}) in {tally['runs']} runs: "
        f"all {tally['results']} results as without a debugger"
    )


def _compare(run: Run, program: Program, random: Random) -> Counter[str]:
    folder = _emptied(run.directory / "work")
    alone = run.own(Child(contained(program.command_alone, folder)))
    alone.finish()
    expected = program.results(folder)
    assert "(end)" in expected, f"{program.name} fails undebugged:\n{text_of(folder / 'output')}"
    trial = Trial(program, _emptied(folder), random)
    try:
        status = trial.carry_out(run)
        assert status is None or status >= 0, f"the program died of signal {-status}"
        _require_same(expected, program, folder)
        assert status in (None, alone.status), f"the status is {status}, not {alone.status}"
    except Exception:
        run.circumstances = _circumstances(program, trial, folder)
        raise
    return trial.tally + Counter(runs=1, results=len(expected) - 1)


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def _require_same(expected: dict[str, str], program: Program, folder: Path) -> None:
    found = program.results(folder)
    differences = [
        f"{case}: {found.get(case, 'no result')}, and undebugged {expected.get(case, 'no result')}"
        f"\n{program.evidence(folder, case)[-_SHOWN_OF_OUTPUT:]}"
        for case in expected | found
        if expected.get(case) != found.get(case)
    ]
    assert not differences, "\n".join(["results differ", *differences[:_SHOWN_DIFFERENCES]])


def _circumstances(program: Program, trial: Trial, folder: Path) -> str:
    lines = ["The output ends:", text_of(folder / "output")[-_SHOWN_OF_OUTPUT:]]
    lines += ["The last packets sent, and stops:", *trial.transcript]
    lines += ["The last placements:", *trial.history[-_SHOWN_PLACEMENTS:], str(trial.manner)]
    return "\n".join([*lines, f"Program: {program.name}, last in {program.current_case(folder)}"])
