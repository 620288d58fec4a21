"""Keep a board's copy of stub/ up to date with the checkout.

Importing the sources from a shared directory instead would take several times as long.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common.checkout import ROOT, SCRIPTS

from .parts import run
from .runtime import byte_compile_for_good
from .system import BUNDLE


def prefix(directory: Path, there: list[str]) -> list[str]:
    """Like `there`, but first it sends the sources that have changed since this call."""
    stamp, script = directory / "sent", directory / "live.py"
    stamp.touch()
    script.write_text(
        f"import sys\nsys.path.append({str(SCRIPTS)!r})\n"
        f"from boards.live import main\nmain({str(stamp)!r}, {there!r})\n"
    )
    return [sys.executable, "-IS", str(script)]


def main(stamp: str, there: list[str]) -> None:
    with open(stamp) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        last, now = os.stat(stamp).st_mtime, time.time()
        if changed := [path for path in ROOT.glob("stub/**/*.py") if path.stat().st_ctime > last]:
            send(changed, there)
            os.utime(stamp, (now, now))
    os.execv(there[0], [*there, *sys.argv[1:]])


def send(sources: list[Path], there: list[str]) -> None:
    with tempfile.TemporaryDirectory() as work:
        for source in sources:
            copy = work / source.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
        byte_compile_for_good(Path(work, "stub"))
        run("tar", "-cf", "stub.tar", "stub", cwd=work)
        with open(Path(work, "stub.tar")) as archive:
            subprocess.run([*there, "tar", "-xm", "-C", BUNDLE], stdin=archive, check=True)
