"""Measure trapline against gdbserver, through a real gdb over TCP.

The two take turns for a few rounds, and the table shows their medians. The ratio
is the candidate's figure divided by the reference's. Each run's result is checked,
and a wrong one fails its row. It all runs in private network and PID namespaces.

With --board the servers run on an emulated board, which has its own rows. The client
is then gdb-multiarch, the reference is Debian's gdbserver, and a server's PATH is there.

Exit status: 0 if every row ran and met its goal, 1 if not, 2 if the run could not
be made. A quick run is too short to judge by, so only a failed row gives 1.
"""

import argparse
import fnmatch
import statistics
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from boards import board
from boards.cpus import board_named
from common.checkout import GDBSERVER_18, TRAPLINE, CannotRun, executable, set_up
from common.namespaces import is_isolated, restart_isolated

from . import chart, table
from .processes import Failed
from .rig import Rig
from .row import Row
from .rows import ROWS
from .rows.boards import rows_for


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("globs", nargs="*", metavar="ROW-GLOB", help="run matching rows, as in 'dump-*'")
    add("--server", metavar="PATH", help="the candidate (default: trapline)")
    add("--gdbserver", metavar="PATH", help="the reference (default: 18)")
    add("--gdb", metavar="PATH", help="the client (default: /usr/bin/gdb)")
    add("--board", type=board_named, metavar="ARCH", help="aarch64 or riscv64, emulated")
    add("--rounds", type=int, metavar="N", help="turns for each server (default: 3)")
    add("--quick", action="store_true", help="one round, with a tenth of the work")
    add("--chart", type=Path, metavar="FILE.svg", help="draw this run's headline ratios")
    add("--list", action="store_true", help="print the names of the rows")
    args = parser.parse_args()
    if args.rounds is None:
        args.rounds = 1 if args.quick else 3
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if args.chart and (args.chart.is_dir() or not args.chart.parent.is_dir()):
        parser.error(f"--chart needs a file in a directory that exists, not {args.chart}")
    return args


def select(rows: list[Row], globs: list[str]) -> list[Row]:
    names = [row.name for row in rows]
    chosen = set()
    for glob in globs or ["*"]:
        matching = fnmatch.filter(names, glob.lower())
        if not matching:
            raise CannotRun(f"no row matches {glob}; --list shows the rows")
        chosen.update(matching)
    return [row for row in rows if row.name in chosen]


def medians(row: Row, rig: Rig, candidate: str, reference: str, rounds: int) -> list[float]:
    """Measure the two in turn, so that a drift in the machine's speed hits both alike."""
    sides = {
        "candidate": (row.measure, candidate),
        "reference": (row.reference or row.measure, reference),
    }
    figures: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side, (measure, server) in sides.items():
            try:
                figures[side].append(measure(rig, server))
            except Failed as error:
                raise Failed(f"with the {side}: {error}") from error
    return [statistics.median(values) for values in figures.values()]


class Result(NamedTuple):
    verdict: str
    ratio: float | None = None


def run_row(row: Row, rig: Rig, candidate: str, reference: str, rounds: int) -> Result:
    """Measure and print one row."""
    try:
        figures = medians(row, rig, candidate, reference, rounds)
    except Failed as error:
        table.print_failure(row, str(error))
        return Result("failed")
    verdict = ("met" if row.goal.met(*figures) else "missed") if row.goal else ""
    table.print_row(row, *figures, verdict)
    return Result(verdict, figures[0] / figures[1])


def write_chart(path: Path, results: list[tuple[Row, Result]], note: str) -> None:
    ratios = {row.headline: each.ratio for row, each in results if row.headline and each.ratio}
    if ratios:
        path.write_text(chart.draw(dict(sorted(ratios.items(), key=lambda bar: -bar[1])), note))


def describe(role: str, program: str, there: tuple[str, ...] = ()) -> str:
    """Print a program's version, and return it."""
    command = [*there, program, "--version"]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    version = answer.stdout.partition("\n")[0]
    print(f"{role}: {version} ({program})")
    return version


@contextmanager
def on_this_machine(args: argparse.Namespace) -> Iterator[tuple[Rig, str, str]]:
    """Yield the rig, the candidate and the reference."""
    if not args.gdbserver and not GDBSERVER_18.exists():
        raise CannotRun("gdbserver 18 is not installed; name another reference with --gdbserver")
    programs = (args.gdb or "/usr/bin/gdb", args.server or TRAPLINE, args.gdbserver or GDBSERVER_18)
    gdb, candidate, reference = map(executable, programs)
    with tempfile.TemporaryDirectory(prefix="trapline-bench-") as work:
        yield Rig(gdb, Path(work), args.quick), candidate, reference


@contextmanager
def on_a_board(args: argparse.Namespace) -> Iterator[tuple[Rig, str, str]]:
    gdb = executable(args.gdb or board.GDB)
    # One core leaves the host's other one to gdb.
    with closing(board.Board(board.Design(args.board, cores=1))) as booted:
        there = tuple(booted.there)
        rig = Rig(
            gdb, booted.share, args.quick, args.board.compiler, there, board.LISTEN, "target:"
        )
        yield rig, args.server or board.TRAPLINE, args.gdbserver or board.GDBSERVER


def main() -> int:
    args = parse_arguments()
    rows = select(rows_for(args.board.name) if args.board else ROWS, args.globs)
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0
    if args.chart and not any(row.headline for row in rows):
        raise CannotRun("--chart has nothing to draw: none of these rows is a headline")
    if not is_isolated():
        set_up("boards" if args.board else "bench")
        if args.board:
            board.Design(args.board).fetch()
        restart_isolated()
    with (on_a_board if args.board else on_this_machine)(args) as (rig, candidate, reference):
        describe("client", rig.gdb)
        ours = describe("candidate", candidate, rig.there)
        theirs = describe("reference", reference, rig.there)
        print("A quick run: a tenth of the work, so the figures are rough.\n" if args.quick else "")
        table.print_heading()
        results = [(row, run_row(row, rig, candidate, reference, args.rounds)) for row in rows]
    if args.chart:
        write_chart(args.chart, results, f"{ours} against {theirs}" + ", a quick run" * args.quick)
    verdicts = Counter(result.verdict for _, result in results)
    print(f"\n{verdicts['met']} met, {verdicts['missed']} missed, {verdicts['failed']} failed")
    return 1 if verdicts["failed"] or (verdicts["missed"] and not args.quick) else 0
