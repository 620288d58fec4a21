"""The auxiliary vector: what the kernel told a program about itself at exec."""

from stub.targets.api.target import Process
from stub.targets.loader.memory import Memory

AT_PHDR = 3
AT_PHNUM = 5
AT_PAGESZ = 6
AT_BASE = 7
AT_ENTRY = 9
AT_RANDOM = 25
AT_SYSINFO_EHDR = 33


def read_auxv(process: Process) -> dict[int, int]:
    """Values by type. Empty for a process that has lost its address space."""
    return Memory(process).tagged_values(process.auxv())
