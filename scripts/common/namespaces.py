"""Run commands in private network and PID namespaces.

gdbserver listens on every interface whatever host it is given, and some of GDB's tests signal
a process id that the server told them. In here neither can reach anything else, and whatever
is left running ends with the command.
"""

import os
import subprocess
import sys
from pathlib import Path

from .checkout import CannotRun

INIT = Path(__file__).with_name("namespace_init.py")
MARK = "TRAPLINE_SCRIPT_ISOLATED"


def isolated(command: list[str]) -> list[str]:
    """Wrap a command so that it sees only loopback and its own processes."""
    user = ["--map-root-user"] if os.geteuid() else []
    namespaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    return ["unshare", *user, *namespaces, sys.executable, str(INIT), *command]


def require_namespaces() -> None:
    if subprocess.run(isolated(["true"])).returncode:
        raise CannotRun("cannot create private network and PID namespaces")


def is_isolated() -> bool:
    """Tell whether this script was started by restart_isolated."""
    return MARK in os.environ and os.getppid() == 1


def restart_isolated(python: str | Path = sys.executable) -> None:
    """Replace this script with a copy of itself inside the namespaces."""
    require_namespaces()
    command = isolated([str(python), *sys.argv])
    os.execvpe(command[0], command, {**os.environ, MARK: "1"})
