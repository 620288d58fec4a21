"""What trapline needs of /proc, and how it stands with the out-of-memory killer."""

import json
import subprocess
from pathlib import Path

import pytest

from stub.targets.linux.host import oom
from tests.rig.machine import TRAPLINE
from tests.rig.tools import children

_UNSHARE = ["unshare", "--map-root-user", "--mount"]
_EXEC = 'exec "$0" "$@"'
# The prefix that makes each kind of unfit /proc, and the words of its cause and its cure.
UNFIT = {
    "missing": (
        [*_UNSHARE, "sh", "-ec", f"mount -t tmpfs none /proc; {_EXEC}"],
        ("not mounted", "mount -t proc"),
    ),
    "of an outer namespace": (
        [*_UNSHARE, "--pid", "--kill-child"],
        ("another PID namespace", "--mount-proc"),
    ),
    "of an inner namespace": (
        [*_UNSHARE, "sh", "-ec", f"unshare --pid --fork mount -t proc proc /proc; {_EXEC}"],
        ("another PID namespace", "--mount-proc"),
    ),
}
unfit_procs = pytest.mark.parametrize(("prefix", "words"), UNFIT.values(), ids=UNFIT)


@unfit_procs
@pytest.mark.parametrize("line", ["127.0.0.1:0 true", "--multi 127.0.0.1:0", "--check"])
def test_an_unfit_proc_is_refused(spawn, prefix, words, line):
    child = spawn(*prefix, TRAPLINE, *line.split())
    output = child.finish()
    assert child.status == 1
    assert all(word in output for word in words)
    assert "Traceback" not in output and "Listening" not in output


@unfit_procs
def test_monitor_refuses_it_too(spawn, prefix, words):
    child = spawn(*prefix, TRAPLINE, "--json", "--monitor", "threads", "--attach", 0x7FFFFFF0)
    assert words[0] in json.loads(child.finish().splitlines()[-1])["error"]
    assert child.status == 1


@unfit_procs
def test_a_core_file_needs_no_proc(spawn, debug, build, tmp_path, prefix, words):
    debug(build("counter.c"))(f"gcore {tmp_path}/core")
    child = spawn(*prefix, TRAPLINE, "--monitor", "threads", "--core", tmp_path / "core")
    assert words[0] not in child.finish()
    assert child.status == 0


def score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def test_the_worker_is_spared_and_the_program_is_not(serve, build):
    raised = ["sh", "-ec", f"echo 1000 > /proc/self/oom_score_adj; {_EXEC}"]
    server = serve(build("counter.c"), prefix=raised)
    (worker,) = children(server.pid)
    assert score(server.program_pid) == score(server.pid) == 1000
    assert score(worker) <= score("self")
    lower = f"echo {score(worker) - 1} > /proc/self/oom_score_adj"
    assert subprocess.run([*raised, "sh", "-c", lower], capture_output=True).returncode


@pytest.mark.parametrize("floor", [-1000, -999, -500, 0, 299, 300])
def test_the_score_ends_on_the_floor(monkeypatch, tmp_path, floor):
    def kernel(adjustment):
        return adjustment >= floor and bool(setting.write_text(str(adjustment)))

    (setting := tmp_path / "oom_score_adj").write_text("300\n")
    monkeypatch.setattr(oom, "_ADJUSTMENT", setting)
    monkeypatch.setattr(oom, "set_score", kernel)
    assert oom.lower_score() == (300 if floor < 300 else None)
    assert int(setting.read_text()) == floor
