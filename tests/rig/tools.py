"""The other clients and compilers, what some tests need of the machine, and small look-ups."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.rig.machine import CPU, ROOT, THERE, TIMEOUT

GDB_WITHOUT_XML = [ROOT / ".tools/gdb18/bin/gdb"]
PWNTOOLS_PYTHON = ROOT / ".tools/pwntools/bin/python"
LLDB = "lldb-19"
MUSL = ["musl-gcc"]
I386 = ["i686-linux-gnu-gcc"]
FIXED = ("-static", "-no-pie")  # so that `addresses` holds from the first instruction
NEW_NAMESPACES = ["unshare", "--user", "--map-root-user", "-pfm", "--mount-proc", "--kill-child"]

x86_only = pytest.mark.skipif(CPU != "x86_64", reason="needs an x86-64 CPU")
needs_gcore = pytest.mark.skipif(
    CPU == "riscv64" and bool(THERE),
    reason="a cross gdb 13 cuts riscv64's registers to the size of its host's",
)
needs_catch_syscall = pytest.mark.skipif(
    CPU == "riscv64", reason="gdb 13 has no `catch syscall` for RISC-V"
)
root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def skip_unless_x86():
    """`x86_only`, for fixtures and helpers."""
    if CPU != "x86_64":
        pytest.skip(x86_only.kwargs["reason"])


def skip_if_optional_and_missing(gdb):
    """Set-up cannot always get gdb 18. Where it can, as in CI, a missing one is a failure."""
    expected = os.environ.get("CI") and CPU == "x86_64" and shutil.which("micromamba")
    if gdb == GDB_WITHOUT_XML and not (gdb[0].exists() or expected):
        pytest.skip("gdb 18 comes from conda-forge, for x86-64, if micromamba is on PATH")


def addresses(program):
    listing = subprocess.run(["nm", program], capture_output=True, text=True, check=True).stdout
    return {name: int(value, 16) for value, name in re.findall(r"^(\w+) \w (.+)", listing, re.M)}


def status(pid, field):
    text = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return re.search(rf"^{field}:\s*(\S+)", text, re.M)[1]


def is_gone(pid):
    try:
        return status(pid, "State") in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return True


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def eventually(holds):
    """Wait for a state that no event announces."""
    deadline = time.time() + TIMEOUT
    while not holds():
        assert time.time() < deadline, "timed out"
        time.sleep(0.01)
