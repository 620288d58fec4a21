"""The part of a bundle that is not trapline: Python, its libraries and the dependencies."""

import shutil
import tomllib
from pathlib import Path

from common.checkout import PYTHON as CHECKOUT_PYTHON
from common.checkout import ROOT

from .cpus import Cpu, host_cpu
from .parts import SUITE, cached, copy_tree, run, unpack_debian

PYTHON = "python3.13"
# By the Debian package that each comes from. trio imports ssl, though trapline never uses it.
_LIBRARIES = {
    "libc6": ("libc.so.6", "libm.so.6", "libpthread.so.0"),
    "libcapstone5": ("libcapstone.so.5",),
    "libexpat1": ("libexpat.so.1",),
    "libffi8": ("libffi.so.8",),
    "libgcc-s1": ("libgcc_s.so.1",),
    "libssl3t64": ("libssl.so.3", "libcrypto.so.3"),
    "libzstd1": ("libzstd.so.1",),
    "zlib1g": ("libz.so.1",),
}
_UNUSED = (
    *("test", "config-*", "sitecustomize.py", "_sysconfigdata__linux*", "pydoc*", "unittest"),
    *("_test*", "_xx*", "xx*", "_ctypes_test*", "_codecs_*", "_interp*", "_pyrepl", "venv"),
    *("_bz2*", "_lzma*", "*curses*", "*dbm*", "*sqlite3*", "readline*", "_uuid*"),
)
# Beside the interpreter, this replaces every other way in which Python finds modules.
_SEARCH_PATH = ("../lib/python", "../lib/python/lib-dynload", "../packages", "../..")


def runtime(cpu: Cpu) -> Path:
    """A directory with `runtime` and `licenses` in it."""
    inputs = (Path(__file__).read_bytes(), SUITE, _requirements())
    return cached(f"runtime-{cpu.name}", inputs, lambda directory: _assemble(cpu, directory))


def byte_compile(directory: Path, *options: str) -> None:
    """Byte code is the same on every CPU, so the host's build of the bundled Python writes it."""
    cpu = host_cpu()
    root = _debian(cpu)
    libraries = root / "usr/lib" / cpu.triplet
    python = (libraries / cpu.loader, "--library-path", libraries, root / "usr/bin" / PYTHON)
    run(*python, "-I", "-S", "-m", "compileall", "-q", *options, directory)


def byte_compile_for_good(directory: Path, *options: str) -> None:
    """The result holds no path of this machine, and is used whatever the board's clock says."""
    unchecked = "--invalidation-mode=unchecked-hash"
    byte_compile(directory, unchecked, "-s", str(directory.parent), *options)


def _debian(cpu: Cpu) -> Path:
    packages = (PYTHON, "python3-capstone", "base-files")
    name = f"python-{cpu.name}"
    return cached(name, (SUITE, packages), lambda root: unpack_debian(cpu, packages, root))


def _requirements() -> list[str]:
    """The pure-Python dependencies. capstone is Debian's, as PyPI has none for riscv64."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [name for name in project["dependencies"] if not name.startswith("capstone")]


def _assemble(cpu: Cpu, directory: Path) -> None:
    usr, home = _debian(cpu) / "usr", directory / "runtime"
    _add_interpreter(cpu, usr, home)
    _add_standard_library(usr, home / "lib/python")
    _add_packages(usr, home / "packages")
    _add_licenses(usr, home / "packages", directory / "licenses")


def _add_interpreter(cpu: Cpu, usr: Path, home: Path) -> None:
    for name in ("bin", "lib"):
        (home / name).mkdir(parents=True)
    shutil.copy(usr / "bin" / PYTHON, home / "bin/python3")
    (home / "bin/python3._pth").write_text("\n".join(_SEARCH_PATH) + "\n")
    shutil.copy(usr / "lib" / cpu.triplet / cpu.loader, home / "lib/trapline")
    for names in _LIBRARIES.values():
        for name in names:
            shutil.copy(usr / "lib" / cpu.triplet / name, home / "lib")


def _add_standard_library(usr: Path, library: Path) -> None:
    copy_tree(usr / "lib" / PYTHON, library, *_UNUSED)
    byte_compile_for_good(library, "-b")
    for source in list(library.rglob("*.py")):
        source.unlink()


def _add_packages(usr: Path, packages: Path) -> None:
    pip = (CHECKOUT_PYTHON, "-m", "pip", "install", "--quiet", "--no-compile")
    run(*pip, "--target", packages, *_requirements())
    for unused in ("bin", "trio/_tests", "trio/_core/_tests"):
        shutil.rmtree(packages / unused, ignore_errors=True)
    copy_tree(usr / "lib/python3/dist-packages/capstone", packages / "capstone", "include")
    byte_compile_for_good(packages)


def _add_licenses(usr: Path, packages: Path, licenses: Path) -> None:
    # Debian's copyright files refer to these for the full texts.
    copy_tree(usr / "share/common-licenses", licenses / "common-licenses")
    for package in (PYTHON, "python3-capstone", *_LIBRARIES):
        shutil.copy(usr / "share/doc" / package / "copyright", licenses / package)
    for metadata in packages.glob("*.dist-info"):
        (licenses / metadata.stem).mkdir()
        for text in (*metadata.rglob("LICEN[CS]E*"), *metadata.rglob("COPYING*")):
            shutil.copy(text, licenses / metadata.stem)
