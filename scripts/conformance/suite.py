"""Unpack GDB's suite, and run one of its files against a server."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from common.namespaces import isolated

TARBALL = Path("/usr/src/gdb.tar.xz")
MEMBERS = ["gdb/gdb/testsuite", "gdb/gdb/nat", "gdb/gdb/features"]
GDB, REAL_SERVER, NO_SERVER = "/usr/bin/gdb", "/usr/bin/gdbserver", "/usr/bin/false"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gdb-testsuite"

# Ignoring separate debug files makes gdb start faster and behave the same
# whether or not libc's are installed. The rest makes a dead server fail quickly.
# After a refused connection gdb would retry for 15 s, the suite would sleep 30 s
# three times, and the test would then wait for a prompt that has been consumed.
SITE = """\
set srcdir {%(suite)s}
set GDB {%(gdb)s}
set GDBSERVER {%(server)s}
set GDBFLAGS {-iex "set tcp auto-retry off" -iex "set debug-file-directory"}
lappend boards_dir $srcdir/boards
proc sleep {seconds} {
    if {[info level] == 1 || ![string match *gdb_target_cmd* [lindex [info level -1] 0]]} {
        after [expr {int($seconds * 1000)}]
    } elseif {[info procs patient_expect] eq ""} {
        rename remote_expect patient_expect
        proc remote_expect {board timeout args} {tailcall patient_expect $board 1 {*}$args}
        trace add execution gdb_run_cmd leave {apply {{command code result op} {
            if {$result == -1} {send_gdb "echo\\n"}
        }}}
    }
}
"""


class Test(NamedTuple):
    group: str
    board: str
    file: str

    @property
    def key(self) -> str:
        return f"{self.board}/{self.file}"


class Result(NamedTuple):
    passes: list[str]
    seconds: float
    timed_out: bool


def unpack() -> Path:
    """Return a cache directory for the installed GDB, with its suite unpacked."""
    stats = [os.stat(path) for path in (TARBALL, GDB, REAL_SERVER)]
    identity = repr([(s.st_size, s.st_mtime) for s in stats]) + SITE
    root = CACHE / hashlib.sha256(identity.encode()).hexdigest()[:12]
    if not root.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        command = ["tar", "-xf", str(TARBALL), "--strip-components=1", *MEMBERS]
        subprocess.run(command, cwd=partial, check=True)
        partial.rename(root)
    return root


def run_for(command: list[str], work: Path, limit: float) -> bool:
    """Run a command in namespaces of its own, and tell whether it finished in time."""
    with open(work / "runtest.out", "w") as out:
        process = subprocess.Popen(
            isolated(command),
            cwd=work,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            process_group=0,
        )
    try:
        process.wait(limit)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # the namespace ends with its process 1
        process.wait()
        return False
    return True


def run(test: Test, server: str, root: Path, logs: Path, limit: float) -> Result:
    """Run one file, leaving its logs in a directory of its own."""
    work = logs / test.key.removesuffix(".exp")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    values = {"suite": root / "gdb/testsuite", "gdb": GDB, "server": server}
    (work / "site.exp").write_text(SITE % values)
    command = ["runtest", "--tool=gdb", f"--target_board={test.board}", test.file]
    start = time.monotonic()
    timed_out = not run_for(command, work, limit)
    shutil.rmtree(work / "outputs", ignore_errors=True)
    summary = ""
    with suppress(FileNotFoundError):
        summary = (work / "gdb.sum").read_text(errors="replace")
    summary = summary.replace(str(work), "WORK").replace(str(root), "ROOT")
    passes = re.findall(r"^PASS: \S+ (.*)", summary, re.MULTILINE)
    return Result(passes, time.monotonic() - start, timed_out)
