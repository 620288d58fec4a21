"""Where trapline and the programs run: here, or on a board that `scripts/test-board` has booted."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"

CPU = os.environ.get("TRAPLINE_TEST_CPU", platform.machine())
CC = shlex.split(os.environ.get("TRAPLINE_TEST_CC", "gcc"))
GDB = shlex.split(os.environ.get("TRAPLINE_TEST_GDB", "gdb"))
# Put before a command to run it there. Its streams, signals, status and pid are those of the
# prefix, and paths under pytest's temporary directory are the same.
THERE = shlex.split(os.environ.get("TRAPLINE_TEST_THERE", ""))
TRAPLINE = os.environ.get("TRAPLINE_TEST_SERVER", str(Path(sys.executable).with_name("trapline")))
# The arguments that make trapline listen where 127.0.0.1 reaches it, at the port it prints.
LISTEN = shlex.split(os.environ.get("TRAPLINE_TEST_LISTEN", "127.0.0.1:0"))
TIMEOUT = float(os.environ.get("TRAPLINE_TEST_TIMEOUT", "60"))


def compile_program(source, output, *flags, compiler=CC):
    command = [*compiler, "-g", "-pthread", "-o", str(output), str(PROGRAMS / source), *flags]
    subprocess.run(command, check=True)
    return output


def run_there(*command):
    """The output of a command run undebugged."""
    words = [*THERE, *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT).stdout
