"""`trapline --monitor`, run to its end."""

import json
import subprocess

from tests.rig.machine import THERE, TIMEOUT, TRAPLINE


def trapline(*arguments):
    command = [*THERE, TRAPLINE, *map(str, arguments)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def ask(command, *arguments):
    """The data of the last answer."""
    done = trapline(*arguments, "--json", "--monitor", command)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
