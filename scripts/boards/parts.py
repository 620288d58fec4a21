"""Downloaded and compiled parts, kept under .tools so that they are made once."""

import fcntl
import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from common.checkout import ROOT, CannotRun

from .cpus import Cpu

HERE = Path(__file__).parent
CACHE = ROOT / ".tools/parts"
# The first Debian with riscv64, and with capstone 5.
SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command: object, **how: object) -> str:
    """Return a command's output. What it says on stderr is shown only if it fails."""
    words = list(map(str, command))
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **how)
    if done.returncode:
        raise CannotRun(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}".rstrip())
    return done.stdout


def cached(name: str, inputs: object, make: Callable[[Path], None]) -> Path:
    """The directory that `make` fills. It is made again when `inputs` change."""
    path = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            print(f"making {name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                unfinished = Path(work, name)
                unfinished.mkdir()
                make(unfinished)
                unfinished.rename(path)
    return path


def mirror() -> str:
    """The Debian mirror that this machine uses."""
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not (found := run(*query).split()):
        raise CannotRun("apt knows no Debian mirror; run `apt-get update`")
    return found[0]


def unpack_debian(
    cpu: Cpu, packages: Iterable[str], root: Path, *members: str, suite: str = SUITE
) -> None:
    """Unpack packages and what they depend on, or some paths of them. None of it is run."""
    with tempfile.TemporaryDirectory() as work:
        archive = Path(work, "root.tar")
        run(
            *("mmdebstrap", "--variant=extract", f"--arch={cpu.debian}", f"--keyring={_KEYRING}"),
            *(f"--include={','.join(packages)}", '--aptopt=Acquire::Check-Valid-Until "false"'),
            *(suite, archive, f"deb {mirror()} {suite} main"),
        )
        unwanted = [f"--exclude=./{path}" for path in ("dev", "var/cache", "usr/share/locale")]
        root.mkdir(exist_ok=True)
        run(
            "tar", "-xf", archive, "-C", root, "--no-same-owner", *unwanted, "--wildcards", *members
        )
    for name in ("bin", "sbin", "lib", "lib64"):
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")


def static_program(cpu: Cpu, name: str) -> Path:
    """One of the C programs in this package, built to need no library."""
    source = HERE / f"{name}.c"

    def make(directory: Path) -> None:
        run(cpu.compiler, "-Os", "-Wall", "-static", "-s", "-o", directory / name, source)

    return cached(f"{name}-{cpu.name}", source.read_bytes(), make) / name


def copy_tree(source: Path, destination: Path, *unwanted: str) -> None:
    ignore = shutil.ignore_patterns("__pycache__", *unwanted)
    shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
