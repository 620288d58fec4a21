"""Score trapline, or another gdbserver replacement, with GDB's own test suite.

The suite comes from Debian's gdb-source, which is installed if need be.

The baseline is recorded on first use and cached. It holds, per test file, the
assertions that pass with the real gdbserver and those that pass with no server
at all; only the difference is scored.

Each test file runs in private network and PID namespaces.

Exit status: 0 if 99% or more matched and every miss has a known reason, 1 if
not, 2 if the run could not be made.
"""

import argparse
import fnmatch
import re
import tempfile
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from common.checkout import SCRIPTS, TRAPLINE, CannotRun, executable, set_up
from common.namespaces import require_namespaces

from . import baseline, misses
from .score import Score
from .suite import CACHE, Result, Test, run, unpack


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "--server",
        default=TRAPLINE,
        metavar="PATH",
        help="the executable to score (default: this checkout's trapline)",
    )
    add(
        "--list",
        type=Path,
        default=SCRIPTS / "gdb-testsuite.list",
        metavar="FILE",
        help="lines of 'group board file' (default: scripts/gdb-testsuite.list)",
    )
    add(
        "--misses",
        type=Path,
        default=SCRIPTS / "gdb-testsuite.misses",
        metavar="FILE",
        help="lines of 'file: assertion pattern: reason' (default: scripts/gdb-testsuite.misses)",
    )
    add("--group", action="append", metavar="NAME", help="run this group; may be repeated")
    add("--only", default="*", metavar="GLOB", help="run matching files, as in 'gdb.base/sig*'")
    add("-j", type=int, default=1, metavar="N", dest="jobs", help="files to run at once")
    add("--baseline", type=Path, metavar="FILE", help="use this baseline, not the cached one")
    add("--record", type=Path, metavar="FILE", help="save this server's results as a baseline")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="per file (default: 60)")
    return parser.parse_args()


def select(args: argparse.Namespace) -> list[Test]:
    rows = [line.partition("#")[0].split() for line in args.list.read_text().splitlines()]
    if any(len(row) not in (0, 3) for row in rows):
        raise CannotRun(f"{args.list}: every line must be 'group board file'")
    tests = [Test(*row) for row in rows if row]
    if unknown := set(args.group or []) - {test.group for test in tests}:
        raise CannotRun(f"no such group: {', '.join(sorted(unknown))}")
    tests = [test for test in tests if not args.group or test.group in args.group]
    tests = [test for test in tests if fnmatch.fnmatch(test.file, args.only)]
    if not tests:
        raise CannotRun("no file selected")
    return tests


def score_server(
    server: str, tests: list[Test], score: Score, root: Path, pool: Executor, limit: float
) -> None:
    logs = Path(tempfile.mkdtemp(prefix=time.strftime("run-%Y%m%d-%H%M%S-"), dir=root))

    def attempt(test: Test) -> Result | None:
        return None if score.keeps_hanging else run(test, server, root, logs, limit)

    for test, result in zip(tests, pool.map(attempt, tests), strict=True):
        score.add(test, result)
    print(f"logs: {logs}")


def main() -> int:
    args = parse_arguments()
    tests = select(args)
    known = misses.load(args.misses)
    set_up("gdb-testsuite")
    server = executable(args.server)
    if re.search(r"[^\w/.+@-]", f"{server}{CACHE}"):
        raise CannotRun("the suite cannot quote spaces or punctuation in the server or cache path")
    require_namespaces()
    root = unpack()
    pool = ThreadPoolExecutor(max(args.jobs, 1))
    try:
        if args.baseline:
            expected = baseline.given(args.baseline, tests)
        else:
            expected = baseline.cached(root, tests, pool, args.timeout)
        score = Score(expected, known)
        score_server(server, tests, score, root, pool, args.timeout)
    finally:
        pool.shutdown(cancel_futures=True)
    if args.record:
        baseline.save(args.record, score.results)
    score.print_totals()
    return 0 if score.passed else 1
