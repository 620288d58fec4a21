"""The cross assemblers."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

MARCH = {"aarch64": "armv8.8-a+sve+memtag", "riscv64": "rv64gcv_zba_zbb_zicboz"}


@cache
def cross_assembled(cpu, source):
    """Linked, because the RISC-V assembler leaves branches to the linker."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "s").write_text(source + "\n")
        for tool, *arguments in (
            ("as", f"-march={MARCH[cpu]}", "s", "-o", "o"),
            ("ld", "--no-relax", "-e0", "-Ttext=0x10000000", "o", "-o", "x"),
            ("objcopy", "-Obinary", "-j.text", "x"),
        ):
            subprocess.run([f"{cpu}-linux-gnu-{tool}", *arguments], cwd=directory, check=True)
        return Path(directory, "x").read_bytes()


@pytest.fixture(scope="session")
def cross_assemble():
    return cross_assembled
