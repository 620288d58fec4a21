"""Per test file, the assertions that pass with the real gdbserver and with no server at all."""

import json
import os
from concurrent.futures import Executor
from pathlib import Path

from common.checkout import CannotRun

from .suite import NO_SERVER, REAL_SERVER, Test, run

Entry = dict[str, list[str]]  # "passes" with the real server; "free" with none
Baseline = dict[str, Entry]


def load(path: Path) -> Baseline:
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise CannotRun(f"{path} is not a baseline: {error}") from error


def save(path: Path, baseline: Baseline) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_text(json.dumps(baseline, indent=1, sort_keys=True) + "\n")
    partial.replace(path)


def record(test: Test, root: Path, limit: float) -> Entry:
    real = run(test, REAL_SERVER, root, root / "real", limit)
    if real.timed_out:
        logs = root / "real" / test.board
        raise CannotRun(f"{test.file} timed out with {REAL_SERVER}; see {logs}")
    free = run(test, NO_SERVER, root, root / "none", limit)
    print(
        f"baseline {test.file}: {len(real.passes)} pass in {real.seconds:.1f}s,"
        f" {len(free.passes)} with no server in {free.seconds:.1f}s",
        flush=True,
    )
    return {"passes": real.passes, "free": free.passes}


def given(path: Path, tests: list[Test]) -> Baseline:
    """Return the baseline in a file, which must cover the tests."""
    baseline = load(path)
    for test in tests:
        if test.key not in baseline:
            raise CannotRun(f"{path} has no entry for {test.key}")
    return baseline


def cached(root: Path, tests: list[Test], pool: Executor, limit: float) -> Baseline:
    """Return the cached baseline, after recording the tests that it lacks."""
    path = root / "baseline.json"
    baseline = load(path) if path.exists() else {}
    new = [test for test in tests if test.key not in baseline]
    entries = pool.map(lambda test: record(test, root, limit), new)
    for test, entry in zip(new, entries, strict=True):
        baseline[test.key] = entry
        # A file that cannot run here (no AVX, say) is tried again next time.
        save(path, {key: value for key, value in baseline.items() if value["passes"]})
    return baseline
