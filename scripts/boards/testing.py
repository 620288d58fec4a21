"""Boot an emulated board, and run the tests marked `board` against the bundle on it.

gdb-multiarch and pytest run here, and reach the board over loopback in a private
network namespace. Other arguments go to pytest.
"""

import argparse
import os
import shlex
import subprocess
from contextlib import closing

from common.checkout import PYTHON, ROOT, set_up
from common.namespaces import is_isolated, restart_isolated

from .board import Board, Design
from .cpus import BOARDS, board_named


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        usage="%(prog)s ARCH [options] [pytest arguments]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    models = "; ".join(f"{cpu.name}: {' or '.join(cpu.models)}" for cpu in BOARDS)
    add = parser.add_argument
    add("board", type=board_named, metavar="ARCH", help="aarch64 or riscv64")
    add("--smoke", action="store_true", help="run only the tests marked `smoke`")
    add("--every-variant", action="store_true", help="run each test with all of its parameters")
    add("--cpu", metavar="MODEL", help=f"{models} (default: the first)")
    add("--cores", type=int, choices=range(1, 9), default=2, metavar="N", help="default: 2")
    add("--live", action="store_true", help="send changes to stub/ before each command")
    add("--keep", action="store_true", help="leave the board up, and print what to export")
    args, for_pytest = parser.parse_known_args()
    if args.keep and for_pytest:
        parser.error(f"--keep runs no tests, so it has no use for {shlex.join(for_pytest)}")
    return args, for_pytest


def keep(board: Board) -> None:
    for name, value in board.test_environment().items():
        print(f"export {name}={shlex.quote(value)}")
    print(f"# To stop the board: kill {board.qemu.pid}; rm -r {shlex.quote(str(board.directory))}")


def run_pytest(environment: dict[str, str], *arguments: str) -> int:
    command = [PYTHON, "-m", "pytest", "--timeout=600", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode


def main() -> int:
    args, for_pytest = parse_arguments()
    design = Design(args.board, args.cpu, args.cores, live=args.live)
    design.qemu_cpu()  # a wrong name is refused before anything is downloaded
    if not is_isolated():
        set_up("boards")
        design.fetch()
        if args.keep:
            keep(Board(design))
            return 0
        restart_isolated()
    with closing(Board(design)) as board:
        marker = "smoke" if args.smoke else "board"
        variants = [] if args.every_variant else ["--one-variant"]
        return run_pytest(board.test_environment(), "-m", marker, *variants, *for_pytest)
