"""Measure trapline against gdbserver, through a real gdb.

The two take turns for a few rounds, and the table shows their medians. The ratio
is the candidate's figure divided by the reference's. Each run's result is checked,
and a wrong one fails its row. It all runs in private network and PID namespaces.

The rows of real services compare one running service with itself undebugged, leaving
out the first half second after `continue`, and show the round with the median ratio.
The last column has gdbserver's ratio for the same work. In the rows that end in -user,
an ordinary user debugs without perf.

With --board the servers run on an emulated board, which has its own rows. The client
is then gdb-multiarch, the reference is Debian's gdbserver, and a server's PATH is there.

Exit status: 0 if every row ran and met its goal, 1 if not, 2 if the run could not
be made. A quick run is too short to judge by, so only a failed row gives 1.
"""

import argparse
import fnmatch
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from boards import board
from boards.cpus import board_named
from common.checkout import GDBSERVER_18, TRAPLINE, CannotRun, executable, set_up
from common.namespaces import is_isolated, restart_isolated

from . import chart, results, table
from .rig import Rig
from .rounds import Contest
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
    add("--rounds", type=int, metavar="N", help="turns for each server (default: 5)")
    add("--quick", action="store_true", help="one round, with a tenth of the work")
    add("--save", type=Path, metavar="FILE.json", help="add this run's results to a file")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the results, saved ones included")
    add("--draw-only", action="store_true", help="draw what --save holds, and measure nothing")
    add("--list", action="store_true", help="print the names of the rows")
    args = parser.parse_args()
    if args.rounds is None:
        args.rounds = 1 if args.quick else 5
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    for option, path in (("--chart", args.chart), ("--save", args.save)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{option} needs a file in a directory that exists, not {path}")
    if args.draw_only and not (args.chart and args.save):
        parser.error("--draw-only needs --chart and --save")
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


def write_chart(path: Path, found: dict[str, results.Result]) -> None:
    if not chart.ratios_to_show(found) and not any(each.cell for each in found.values()):
        raise CannotRun("--chart has nothing to draw: no row is a service, a headline or a loss")
    # Saved runs come in any order, and the chart keeps to the table's.
    in_order = {row.name: found[row.name] for row in ROWS if row.name in found}
    path.write_text(chart.draw(in_order | found))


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


def measure(args: argparse.Namespace, rows: list[Row], found: dict[str, results.Result]) -> Counter:
    """Run the rows, add their results to those found before, and count the verdicts."""
    verdicts = Counter()
    with (on_a_board if args.board else on_this_machine)(args) as (rig, candidate, reference):
        describe("client", rig.gdb)
        ours = describe("candidate", candidate, rig.there)
        theirs = describe("reference", reference, rig.there)
        print("A quick run: a tenth of the work, so the figures are rough.\n" if args.quick else "")
        where = f" on emulated {args.board.name}" if args.board else ""
        how = "a quick run" if args.quick else f"medians of {args.rounds}"
        note = f"{ours} against {theirs}{where}, {how}"
        contest = Contest(rig, candidate, reference, args.rounds, note)
        table.print_heading()
        for row in rows:
            verdict, result = contest.run(row)
            verdicts[verdict] += 1
            found.pop(row.name + where, None)
            if result:
                found[row.name + where] = result
            if args.save:
                results.save(args.save, found)
    return verdicts


def main() -> int:
    args = parse_arguments()
    rows = select(rows_for(args.board.name) if args.board else ROWS, args.globs)
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0
    found = results.load(args.save) if args.save and args.save.exists() else {}
    if args.draw_only:
        write_chart(args.chart, found)
        return 0
    if not is_isolated():
        set_up("boards" if args.board else "bench")
        if args.board:
            board.Design(args.board).fetch()
        restart_isolated()
    verdicts = measure(args, rows, found)
    print(f"\n{verdicts['met']} met, {verdicts['missed']} missed, {verdicts['failed']} failed")
    if args.chart:
        write_chart(args.chart, found)
    return 1 if verdicts["failed"] or (verdicts["missed"] and not args.quick) else 0
