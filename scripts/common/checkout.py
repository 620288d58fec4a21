"""Where things are in this checkout, and how a script starts and gives up."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

SCRIPTS = Path(__file__).resolve().parents[1]
ROOT = SCRIPTS.parent
PYTHON = ROOT / ".venv/bin/python"
TRAPLINE = ROOT / ".venv/bin/trapline"
GDBSERVER_18 = ROOT / ".tools/gdb18/bin/gdbserver"


class CannotRun(Exception):
    """The script cannot do its job; the message says why."""


def set_up(purpose: str) -> None:
    if subprocess.run([SCRIPTS / "setup", purpose]).returncode:
        raise CannotRun("the set-up failed")


def executable(name: str | Path) -> str:
    """Return the absolute path of a program given by name or by path."""
    found = shutil.which(name)
    if not found:
        raise CannotRun(f"cannot run {name}: no such program")
    return os.path.abspath(found)


def run_script(main: Callable[[], int]) -> NoReturn:
    """Exit with main's status, or with one line and status 2 if it could not run."""
    try:
        sys.exit(main())
    except (CannotRun, OSError, subprocess.CalledProcessError) as error:
        print(f"{Path(sys.argv[0]).name}: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
