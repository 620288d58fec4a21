"""Pack trapline with its own Python, for a machine that has none.

The archive unpacks anywhere to a directory `trapline`, with the command `trapline`
in it. It needs nothing from the machine but the kernel. Its path is printed.
"""

import argparse
import runpy
import shutil
import tempfile
from pathlib import Path

from common.checkout import ROOT, set_up

from .cpus import Cpu, cpu_named
from .parts import copy_tree, run, static_program
from .runtime import byte_compile_for_good, runtime


def assemble(cpu: Cpu, home: Path) -> None:
    """Lay out an unpacked bundle."""
    copy_tree(ROOT / "stub", home / "stub")
    byte_compile_for_good(home / "stub")
    shutil.copytree(runtime(cpu), home, dirs_exist_ok=True)
    shutil.copy(static_program(cpu, "launcher"), home / "trapline")
    shutil.copy(ROOT / "LICENSE", home / "licenses/trapline")


def build(cpu: Cpu, directory: Path) -> Path:
    version = runpy.run_path(str(ROOT / "stub/__init__.py"))["__version__"]
    archive = directory.absolute() / f"trapline-{version}-{cpu.name}.tar.gz"
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        assemble(cpu, Path(work, "trapline"))
        # gzip, because every busybox can unpack it.
        anonymous = ("--owner=0", "--group=0", "--numeric-owner", "--mode=go=u-w")
        run("tar", "-czf", archive, "--sort=name", *anonymous, "-C", work, "trapline")
    return archive


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cpu", type=cpu_named, metavar="ARCH", help="x86-64, aarch64 or riscv64")
    add("--output", type=Path, default=ROOT / "dist", metavar="DIR", help="default: dist")
    args = parser.parse_args()
    set_up("bundle")
    print(build(args.cpu, args.output))
    return 0
