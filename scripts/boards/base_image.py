"""A stand-in for the Dockerfile's base image, for machines that reach no image registry."""

import shutil
import tomllib
from pathlib import Path

from common.checkout import PYTHON as CHECKOUT_PYTHON
from common.checkout import ROOT

from .cpus import Cpu
from .parts import SUITE, cached, run, unpack_debian
from .runtime import PYTHON, byte_compile

_PACKAGES = ("dash", "python3", "python3-pip")


def base_archive(cpu: Cpu) -> Path:
    """Debian's Python and pip, with the wheels that the build needs, so it needs no network."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = settings["project"]["dependencies"] + settings["build-system"]["requires"]

    def make(directory: Path) -> None:
        root = directory / "root"
        unpack_debian(cpu, _PACKAGES, root)
        byte_compile(root / "usr/lib")
        run(
            *(CHECKOUT_PYTHON, "-m", "pip", "download", "--dest", root / "wheels"),
            *("--only-binary=:all:", "--python-version", PYTHON.removeprefix("python")),
            *("--platform", f"manylinux2014_{cpu.machine}", *requirements),
        )
        # Debian's pip does not start without these, and only installing the package writes them.
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs")
        (root / "etc/pip.conf").write_text("[global]\nno-index = yes\nfind-links = /wheels\n")
        run("tar", "-cf", directory / "base.tar", "--owner=0", "--group=0", "-C", root, ".")
        shutil.rmtree(root)

    return cached(f"base-{cpu.name}", (SUITE, _PACKAGES, requirements), make) / "base.tar"
