"""Finds out where a process keeps its code and data, and which of it is in use."""

import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.rig.driver import Driver
from tests.rig.machine import CPU

_THREAD_POINTER = {"x86_64": "fs_base", "aarch64": "tpidr", "riscv64": "tp"}[CPU]
_MAPPING = re.compile(r"^(\w+)-(\w+) (...). \S+ \S+ \S+ *(.*)", re.M)
_SCRATCH = range(0x20_0000_0000, 0x21_0000_0000)  # This is trapline's own memory.
_GENERAL_REGISTERS = 16 if CPU == "x86_64" else 32
_ELF_TYPE, _RELOCATABLE = 16, 3


class Region(NamedTuple):
    start: int
    end: int
    rights: str
    name: str


class Survey(NamedTuple):
    regions: list[Region]
    in_use: dict[str, list[int]]  # Addresses, by what they are to a thread.

    def data_holding(self, address: int) -> Region | None:
        """The kernel's own pages, such as [vvar], are not the program's data."""
        found = next((r for r in self.regions if r.start <= address < r.end), None)
        is_data = found and found.rights in ("r", "rw") and not found.name.startswith("[v")
        return found if is_data else None

    def functions(self, pattern: str) -> dict[str, int]:
        """Those of the first file that is mapped under a name which matches."""
        first = next((r for r in self.regions if re.search(pattern, r.name)), None)
        if first is None:
            return {}
        base = first.start if _is_relocatable(first.name) else 0
        code = [r for r in self.regions if r.name == first.name and "x" in r.rights]
        return {
            name: base + value
            for name, value in _functions(first.name).items()
            if any(region.start <= base + value < region.end for region in code)
        }


def survey(client: Driver, thread: str) -> Survey:
    """The thread must be selected. If it is running, less is learnt."""
    pid, tid = (int(part, 16) for part in thread[1:].split("."))
    in_use = _call_of(pid, tid)
    if not (block := client("g")).startswith("E"):
        words = re.findall(".{16}", block)[:_GENERAL_REGISTERS]
        in_use["register"] = [_number(word) for word in words if "x" not in word]
        names = re.findall(r'<reg name="(\w+)"', client.document("features", "target.xml").decode())
        if _THREAD_POINTER in names and len(word := client(f"p{names.index(_THREAD_POINTER):x}")):
            in_use["TLS"] = [_number(word)] if re.fullmatch("[0-9a-f]{16}", word) else []
    regions = _regions(tid)
    in_use["top of heap"] = [region.end - 1 for region in regions if region.name == "[heap]"][-1:]
    return Survey(regions, in_use)


def _number(word: str) -> int:
    return int.from_bytes(bytes.fromhex(word), "little")


def _call_of(pid: int, tid: int) -> dict[str, list[int]]:
    with suppress(OSError, ValueError):  # The thread is running, or has gone.
        _, *arguments, sp, _ = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
        return {"SP": [int(sp, 16)], "call's buffer": [int(word, 16) for word in arguments]}
    return {}


def _regions(tid: int) -> list[Region]:
    """Asking the server for each would take seconds in a large process that is running."""
    with suppress(OSError):  # The thread has gone.
        rows = _MAPPING.findall(Path(f"/proc/{tid}/maps").read_text(errors="replace"))
        regions = (Region(int(a, 16), int(b, 16), r.replace("-", ""), n) for a, b, r, n in rows)
        return [region for region in regions if region.start not in _SCRATCH]
    return []


@cache
def _is_relocatable(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(_ELF_TYPE + 1)[_ELF_TYPE] == _RELOCATABLE


@cache
def _functions(path: str) -> dict[str, int]:
    command = ["readelf", "--wide", "--dyn-syms", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"^ *\d+: (\w+) +\w+ FUNC +\w+ +\w+ +\d+ (\w+)", listing, re.M)
    return {name: int(value, 16) for value, name in rows}
