"""An emulated board: boot it, and say how to run things on it."""

import random
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from common.checkout import CannotRun

from . import live, system
from .cpus import Cpu
from .parts import HERE
from .runtime import runtime

TRAPLINE = str(system.BUNDLE / "trapline")
GDBSERVER = "/usr/bin/gdbserver"
GDB = "gdb-multiarch"
# The board's one interface leads only to forwarded ports on the host's loopback.
LISTEN = "0.0.0.0:0"
_PORTS = 48
_BOOT_SECONDS = 300


@dataclass(frozen=True)
class Design:
    cpu: Cpu
    model: str | None = None
    cores: int = 2
    megabytes: int = 2048
    # Follow changes to the checkout's stub/.
    live: bool = False
    packages: tuple[str, ...] = ()

    def qemu_cpu(self) -> str:
        models = self.cpu.models
        name = (self.model or next(iter(models))).lower()
        if name not in models:
            raise CannotRun(f"the {self.cpu.name} CPUs are {', '.join(models)}, not '{self.model}'")
        return models[name]

    def fetch(self) -> None:
        """Get all that needs the network, so that booting does not."""
        runtime(self.cpu)
        system.kernel(self.cpu)
        system.userland(self.cpu, self.packages)


class Board:
    """Running once it is constructed."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.directory = Path(tempfile.mkdtemp(prefix="trapline-board-"))
        # Has the same path on the board.
        self.share = self.directory / "share"
        self.qemu: subprocess.Popen[bytes] | None = None
        self._ports = _free_ports()
        # Put before a command to run it on the board.
        self.there = [sys.executable, "-IS", str(HERE / "there.py"), str(self._ports[0])]
        if design.live:
            self.there = live.prefix(self.directory, self.there)
        try:
            self._boot()
        except BaseException:
            self.close()
            raise

    def test_environment(self) -> dict[str, str]:
        """What tests/rig/machine.py reads."""
        return {
            "TRAPLINE_TEST_CPU": self.design.cpu.machine,
            "TRAPLINE_TEST_CC": self.design.cpu.compiler,
            "TRAPLINE_TEST_GDB": GDB,
            "TRAPLINE_TEST_THERE": shlex.join(self.there),
            "TRAPLINE_TEST_SERVER": TRAPLINE,
            "TRAPLINE_TEST_LISTEN": LISTEN,
            "TRAPLINE_TEST_TIMEOUT": "120",
            "PYTEST_DEBUG_TEMPROOT": str(self.share),
        }

    def close(self) -> None:
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
        shutil.rmtree(self.directory)

    def _boot(self) -> None:
        self.share.mkdir()
        settings = {
            "SHARE": str(self.share),
            "AGENT_PORT": str(self._ports[0]),
            "SERVER_PORTS": f"{self._ports[1]} {self._ports[-1]}",
        }
        initrd, console = self.directory / "initrd", self.directory / "console.log"
        system.write_initrd(self.design.cpu, self.design.packages, settings, initrd)
        with console.open("w") as log:
            self.qemu = subprocess.Popen(
                self._command(initrd),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the tests, which end their commands first
            )
        deadline = time.monotonic() + _BOOT_SECONDS
        while "BOARD-READY" not in (text := console.read_text(errors="replace")):
            if self.qemu.poll() is not None or time.monotonic() > deadline:
                raise CannotRun(f"the board did not boot:\n{text[-3000:]}")
            time.sleep(0.1)
        initrd.unlink()

    def _command(self, initrd: Path) -> list[str]:
        design, cpu = self.design, self.design.cpu
        share = str(self.share).replace(",", ",,")
        forwards = ",".join(f"hostfwd=tcp:127.0.0.1:{port}-:{port}" for port in self._ports)
        return [
            f"qemu-system-{cpu.machine}",
            *("-machine", "virt", "-accel", "tcg", "-cpu", design.qemu_cpu()),
            *("-smp", str(design.cores), "-m", str(design.megabytes)),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", str(system.kernel(cpu) / "image"), "-initrd", str(initrd)),
            *("-append", f"console={cpu.console} panic=-1 quiet cryptomgr.notests"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,{forwards}"),
            *("-device", "virtio-net-device,netdev=net"),
            *("-fsdev", f"local,id=share,path={share},security_model=none"),
            *("-device", "virtio-9p-device,fsdev=share,mount_tag=share"),
        ]


def _free_ports() -> range:
    """Consecutive ports, below those that the host hands out by itself."""
    for first in random.sample(range(20000, 32000, _PORTS), 20):
        ports = range(first, first + _PORTS)
        with suppress(OSError), ExitStack() as stack:
            for port in ports:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return ports
    raise CannotRun(f"there are no {_PORTS} free ports in a row")
