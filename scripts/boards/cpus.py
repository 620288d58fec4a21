"""The CPUs that a bundle can be built for, and the boards that QEMU emulates."""

import argparse
import platform
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cpu:
    name: str
    debian: str
    loader: str
    aliases: tuple[str, ...]
    console: str = ""
    # QEMU's -cpu, by the name that --cpu takes. The first is the default.
    models: dict[str, str] = field(default_factory=dict)

    @property
    def machine(self) -> str:
        """As `uname -m` spells it."""
        return self.name.replace("-", "_")

    @property
    def triplet(self) -> str:
        return f"{self.machine}-linux-gnu"

    @property
    def compiler(self) -> str:
        return f"{self.triplet}-gcc"


CPUS = (
    Cpu("x86-64", "amd64", "ld-linux-x86-64.so.2", ("x86_64", "amd64", "x64")),
    Cpu(
        "aarch64",
        "arm64",
        "ld-linux-aarch64.so.1",
        ("arm64",),
        "ttyAMA0",
        # The architected pointer-authentication cipher is several times slower to emulate.
        {"cortex-a53": "cortex-a53", "sve": "max,sve512=on,pauth-impdef=on,sme=off,lpa2=off"},
    ),
    Cpu(
        "riscv64",
        "riscv64",
        "ld-linux-riscv64-lp64d.so.1",
        ("riscv", "rv64"),
        "ttyS0",
        {"rv64": "rv64", "vector": "rv64,v=true,vlen=256,vext_spec=v1.0"},
    ),
)
BOARDS = tuple(cpu for cpu in CPUS if cpu.models)


def cpu_named(text: str, among: tuple[Cpu, ...] = CPUS) -> Cpu:
    for cpu in among:
        if text.strip().lower() in (cpu.name, *cpu.aliases):
            return cpu
    raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(c.name for c in among)}")


def board_named(text: str) -> Cpu:
    return cpu_named(text, BOARDS)


def host_cpu() -> Cpu:
    return cpu_named(platform.machine())
