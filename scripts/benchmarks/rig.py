"""What all rows share in one run: the tools, a scratch directory, and the files made in it."""

import random
import subprocess
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

PROGRAMS = Path(__file__).with_name("programs")
PAGE = 4096
T = TypeVar("T")


class Data(NamedTuple):
    """The contents of an input file."""

    size: int
    compressible: bool = False

    def generate(self) -> bytes:
        generator = random.Random(self.size)
        if not self.compressible:
            return generator.randbytes(self.size)
        # Like a sparse heap: a short record at the start of each page, and then zeros.
        pages = (generator.randbytes(64).ljust(PAGE, b"\0") for _ in range(0, self.size, PAGE))
        return b"".join(pages)[: self.size]


@dataclass
class Rig:
    gdb: str
    work: Path
    quick: bool
    compiler: str = "gcc"
    there: tuple[str, ...] = ()  # put before a command to run it where the programs run
    listen: str = "127.0.0.1:0"
    sysroot: str = "/"
    amounts: dict[Hashable, int] = field(default_factory=dict)  # calibrated in the first round
    results: dict[tuple[str, ...], str] = field(default_factory=dict)  # of undebugged runs
    kept: dict[Hashable, object] = field(default_factory=dict)
    endings: ExitStack = field(default_factory=ExitStack)  # of what is kept

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """What measures keep in this block lasts until its end."""
        with self.endings:
            self.kept.clear()
            yield

    def keep(self, key: Hashable, start: Callable[[], AbstractContextManager[T]]) -> T:
        """Start something once, for all the rounds and both sides of a row."""
        if key not in self.kept:
            self.kept[key] = self.endings.enter_context(start())
        return self.kept[key]

    def program(self, name: str, level: str, *options: str) -> str:
        path = self.work / f"{name}-{level}{''.join(options)}"
        if not path.exists():
            flags = ["-g", f"-{level}", "-pthread", *options]
            subprocess.run([self.compiler, *flags, "-o", path, PROGRAMS / f"{name}.c"], check=True)
        return str(path)

    def input_file(self, data: Data) -> Path:
        path = self.work / f"input-{data.size}-{data.compressible}"
        if not path.exists():
            path.write_bytes(data.generate())
        return path

    def undebugged_result(self, command: list[str]) -> str:
        """Return the last line that a program prints when it runs by itself."""
        key = tuple(command)
        if key not in self.results:
            output = subprocess.check_output(
                [*self.there, *command], stdin=subprocess.DEVNULL, text=True
            )
            self.results[key] = output.splitlines()[-1]
        return self.results[key]
