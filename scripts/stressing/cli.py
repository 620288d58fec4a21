"""Try hard to make trapline harm a process, miscount, hang or grow.

Everything runs in private network and PID namespaces. A seed fixes every choice that the script
makes, but not the scheduler's, so a race may need a few runs to show again.
"""

import argparse
import io
import os
import random
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, closing, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from boards.board import Board, Design
from boards.cpus import board_named
from common.checkout import PYTHON, ROOT, set_up
from common.namespaces import is_isolated, restart_isolated


class Scenario(NamedTuple):
    full: int
    short: int  # 0: left out of the short run
    counts: str


SCENARIOS = {
    "kills": Scenario(1000, 16, "kills of the client or the server"),
    "attach": Scenario(1000, 60, "attach and detach cycles"),
    "endings": Scenario(200, 12, "kills, exits and execs of the program"),
    "hits": Scenario(100_000, 1280, "hits by 32 threads, in each of all-stop and non-stop"),
    "placements": Scenario(500, 0, "random sets of points in CPython's tests and stress-ng"),
    "packets": Scenario(1_000_000, 10_000, "generated packets"),
    "scale": Scenario(100, 4, "percent of 10,000 threads and breakpoints, 1,000 libraries, 4 GiB"),
    "fuzz": Scenario(600, 0, "seconds of atheris on each parser"),
}
_KILLS_ON_A_BOARD = 20
_SHOWN_OF_LOG = 6000


def _choice(text: str) -> tuple[str, int | None]:
    name, equals, count = text.strip().lower().partition("=")
    count = count.replace(",", "").replace("_", "")
    if name not in SCENARIOS:
        raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(SCENARIOS)}")
    if equals and not (count.isdecimal() and int(count)):
        raise argparse.ArgumentTypeError(f"the count in '{text}' is not a positive whole number")
    return name, int(count) if equals else None


def _parse_arguments() -> argparse.Namespace:
    rows = (f"  {name:10}{each.full:>10,} {each.counts}" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="scenarios, and their full counts:\n" + "\n".join(rows),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("chosen", nargs="*", type=_choice, metavar="SCENARIO[=COUNT]", help="default: all")
    add("--short", action="store_true", help="small counts, a fixed seed and no atheris")
    add("--seed", type=int, help="default: a random one")
    add("--board", type=board_named, metavar="ARCH", help="run the kills on aarch64 or riscv64")
    args = parser.parse_args()
    if args.board and any(name != "kills" for name, _ in args.chosen):
        parser.error("only the kills run on a board")
    return args


def _counts(args: argparse.Namespace) -> dict[str, int]:
    usual = {name: each.short if args.short else each.full for name, each in SCENARIOS.items()}
    if args.board:
        usual = {"kills": _KILLS_ON_A_BOARD}
    chosen = {name: count or usual[name] or 1 for name, count in args.chosen}
    return chosen or {name: count for name, count in usual.items() if count}


def _run(name: str, count: int, seed: int, board_option: str) -> bool:
    from .run import Run, describe_threads  # the rig reads the board's settings when it is imported

    started, log, failure = time.monotonic(), io.StringIO(), ""
    with tempfile.TemporaryDirectory(dir=os.environ.get("PYTEST_DEBUG_TEMPROOT")) as directory:
        run = Run(count, seed, Path(directory))
        with redirect_stdout(log), run.processes:
            try:
                figures = import_module(f"{__package__}.{name}").stress(run)
            except Exception:
                failure = traceback.format_exc() + describe_threads()
    if failure:
        print(
            log.getvalue()[-_SHOWN_OF_LOG:], failure[-_SHOWN_OF_LOG:], run.circumstances, sep="\n"
        )
        print(f"{name}: FAILED. To repeat it: scripts/stress {run.repeat(name)}{board_option}")
        return False
    print(f"{name}: {figures} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


def main() -> int:
    args = _parse_arguments()
    counts, design = _counts(args), args.board and Design(args.board, cores=1)
    if not is_isolated():
        set_up("boards" if design else "fuzz" if "fuzz" in counts else "stress")
        if design:
            design.fetch()
        restart_isolated(PYTHON)
    sys.path.append(str(ROOT))
    seed = 1 if args.short else random.randrange(10**9)
    seed = seed if args.seed is None else args.seed
    print(f"seed {seed}", flush=True)
    with ExitStack() as stack:
        if design:
            os.environ.update(stack.enter_context(closing(Board(design))).test_environment())
        option = f" --board {args.board.name}" if design else ""
        passed = [_run(name, count, seed, option) for name, count in counts.items()]
    return 0 if all(passed) else 1
