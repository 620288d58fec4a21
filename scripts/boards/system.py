"""What a board boots: Debian's kernel, and a root with busybox, gdbserver and the bundle."""

import lzma
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import bundle
from .cpus import Cpu
from .parts import HERE, SUITE, cached, static_program, unpack_debian

# gdbserver brings the C and C++ libraries with it. There is no Python.
_PACKAGES = ("busybox", "gdbserver")
# In the order of loading. A kernel has some of them built in.
_MODULES = ("virtio_mmio", "failover", "net_failover", "virtio_net", "netfs")
_MODULES += ("9pnet", "9pnet_virtio", "9p", "overlay")
BUNDLE = Path("/opt/trapline")


def kernel(cpu: Cpu) -> Path:
    """A directory with `image` and `modules` in it."""

    def make(directory: Path) -> None:
        root = directory / "root"
        modules = [f"*/{name}.ko*" for name in ("virtio_*", "*failover", "netfs", "9p*", "overlay")]
        unpack_debian(cpu, [f"linux-image-{cpu.debian}"], root, "./boot", *modules)
        next(root.glob("boot/vmlinu*")).rename(directory / "image")
        (directory / "modules").mkdir()
        for order, name in enumerate(_MODULES):
            for packed in root.rglob(f"{name}.ko.xz"):
                module = directory / f"modules/{order:02}-{name}.ko"
                module.write_bytes(lzma.decompress(packed.read_bytes()))
        shutil.rmtree(root)

    return cached(f"kernel-{cpu.name}", (SUITE, _MODULES), make)


def write_initrd(cpu: Cpu, extra: tuple[str, ...], settings: dict[str, str], path: Path) -> None:
    """The kernel unpacks one archive after another, so the part that changes is appended."""
    shutil.copy(userland(cpu, extra), path)
    with tempfile.TemporaryDirectory() as work:
        root = Path(work)
        root.chmod(0o755)
        bundle.assemble(cpu, root / BUNDLE.relative_to("/"))
        shutil.copytree(kernel(cpu) / "modules", root / "modules")
        shutil.copy(static_program(cpu, "agent"), root / "agent")
        shutil.copy(HERE / "init.sh", root / "init")
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in settings.items()]
        (root / "settings").write_text("".join(lines))
        _append_archive(root, path)


def userland(cpu: Cpu, extra: tuple[str, ...]) -> Path:
    packages = (*_PACKAGES, *extra)

    def make(directory: Path) -> None:
        root = directory / "root"
        unpack_debian(cpu, packages, root)
        for name in ("doc", "man"):
            shutil.rmtree(root / "usr/share" / name)
        _append_archive(root, directory / "cpio")
        shutil.rmtree(root)

    return cached(f"userland-{cpu.name}", (SUITE, packages), make) / "cpio"


def _append_archive(root: Path, path: Path) -> None:
    with path.open("ab") as archive:
        command = "find . -print0 | cpio --create --null --format=newc --owner=0:0 --quiet"
        subprocess.run(command, shell=True, cwd=root, stdout=archive, check=True)
