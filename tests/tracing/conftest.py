import re
import struct
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "programs/tracing/passes.c"
LINE = next(n for n, text in enumerate(SOURCE.read_text().split("\n"), 1) if "/* traced" in text)


class Tracing:
    """gdb, with the words of a trace."""

    def __init__(self, gdb, directory):
        self.gdb = gdb
        self._directory = directory
        self.site = f"passes.c:{LINE}"

    def __call__(self, *commands):
        return self.gdb(*commands)

    def define(self, *actions, command="trace", where=None, condition=""):
        lines = [f"{command} {where or self.site} {condition}", "actions", *actions, "end", ""]
        (script := self._directory / "define.gdb").write_text("\n".join(lines))
        assert "Error" not in self(f"source {script}")

    def run(self):
        assert not self("tbreak done", "tstart").count("rror")
        assert ", done ()" in self("continue")

    def count(self):
        status = self("tstatus")
        return int(re.search(r"(?:Collected|contains) (\d+) trace frame", status)[1])

    def served(self):
        """The mechanism, hits and stops of the first tracepoint."""
        _, _, mechanism, hits, stops, *_ = self("monitor tracepoints").splitlines()[1].split()
        return mechanism, int(hits), int(stops)

    def values(self, frame, *expressions):
        self("tstop")
        assert f"Found trace frame {frame}," in self(f"tfind {frame}")
        return [self.gdb.value(each) for each in expressions]

    def saved_words(self, command="tsave"):
        """For each frame of a `tsave`, the first word of each memory block and variable."""
        self(f"{command} {self._directory}/saved.tf")
        header, _, data = (self._directory / "saved.tf").read_bytes().partition(b"\n\n")
        registers = int(re.search(rb"^R (\w+)", header, re.M)[1], 16)
        frames, at = [], 0
        while data[at : at + 2] != b"\0\0":
            end, at = at + 6 + struct.unpack_from("<I", data, at + 2)[0], at + 6
            frames.append([])
            while at < end:
                kind, at = data[at : at + 1], at + 1
                if kind == b"R":
                    at += registers
                    continue
                skip = 10 if kind == b"M" else 4
                frames[-1].append(struct.unpack_from("<q", data, at + skip)[0])
                at += skip + (struct.unpack_from("<H", data, at + 8)[0] if kind == b"M" else 8)
        return frames


@pytest.fixture
def wrap(tmp_path):
    return lambda gdb: Tracing(gdb, tmp_path)


@pytest.fixture
def passes(build):
    return build("tracing/passes.c")


@pytest.fixture
def tracing(debug, passes, wrap):
    """`tracing(threads, passes)` is stopped at `main` of passes.c."""
    return lambda *arguments, **how: wrap(debug(passes, *arguments, **how))


@pytest.fixture(params=["pad", "trap"])
def mechanism(request):
    return request.param


@pytest.fixture
def either(tracing, mechanism):
    """The same, once with pads and once without."""
    options = ["--disable=pads"] if mechanism == "trap" else []
    return lambda *arguments: tracing(*arguments, options=options)
