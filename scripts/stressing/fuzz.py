"""atheris on each of the parsers that are trapline's own."""

import re
import subprocess
import sys

from common.checkout import ROOT, SCRIPTS

from .run import Run

_PARSERS = ("framing", "arguments", "bytecode")
_LIMITS = ("-rss_limit_mb=1024", "-timeout=10", "-max_len=512")


def stress(run: Run) -> str:
    tried = ", ".join(f"{_fuzz(run, parser)} inputs to {parser}" for parser in _PARSERS)
    return f"{run.count} s each, {tried}: no crash, hang or traceback"


def _fuzz(run: Run, parser: str) -> str:
    """An input that fails is kept in the checkout's .tools/."""
    corpus = run.directory / parser
    corpus.mkdir()
    command = [sys.executable, "-m", f"{__package__}.fuzz_targets", parser, corpus, *_LIMITS]
    command += [f"-seed={run.seed + 1}", f"-max_total_time={run.count}"]
    command += [f"-artifact_prefix={ROOT}/.tools/{parser}-"]
    ended = subprocess.run(command, cwd=SCRIPTS, capture_output=True, text=True, errors="replace")
    done = re.search(r"Done (\d+) runs", ended.stderr)
    assert done and not ended.returncode, ended.stdout[-3000:] + ended.stderr[-2000:]
    return done[1]
