import gzip
import os
import random
from contextlib import closing, suppress

import pytest

from stub import monitor
from stub.targets import TargetError
from stub.targets.core.target import CoreTarget
from stub.targets.loader.libraries import list_libraries
from tests.rig.inquiry import trapline

DAMAGE = {
    "truncated: it has 100000 bytes": lambda data: data[:100000],
    "truncated: it has 500 bytes": lambda data: data[:500],
    "truncated: it has 10 bytes": lambda data: data[:10],
    "empty": lambda data: b"",
    "not an ELF file": lambda data: b"some text",
    "gzip -d": lambda data: gzip.compress(data[:999]),
    "another kind of CPU, s390x": lambda data: data[:18] + b"\x16\0" + data[20:],
    "big-endian": lambda data: data[:5] + b"\2" + data[6:],
    "a program or a library": lambda data: data[:16] + b"\3\0" + data[18:],
    "notes lack the threads": lambda data: data.replace(b"CORE\0", b"BSD\0\0"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_cause_is_named(kernel_core, tmp_path, cause):
    (tmp_path / "bad").write_bytes(DAMAGE[cause](kernel_core.read_bytes()))
    with pytest.raises(TargetError, match=cause):
        CoreTarget(bytes(tmp_path / "bad"))


def test_files_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("none", "No such file"), ("pipe", "not a regular"), ("", "not a regular")):
        done = trapline("--core", tmp_path / name, "-")
        assert done.returncode == 1 and cause in done.stderr


def test_damaged_headers_give_answers_or_messages(kernel_core, tmp_path):
    rng, data = random.Random(1), kernel_core.read_bytes()
    path, opened = tmp_path / "bad", 0
    path.write_bytes(data)
    for _ in range(300):
        head = bytearray(data[:4096])
        for _ in range(rng.randrange(1, 9)):
            head[rng.randrange(len(head))] = rng.choice([0, 0xFF, rng.randrange(256)])
        with path.open("r+b") as file:
            file.write(head)
        with suppress(TargetError), closing(CoreTarget(bytes(path))) as target:
            (process,) = target.processes.values()
            opened += 1
            list_libraries(process)
            monitor.run(monitor.Context(target, process, print), "threads")
            for region in process.regions():
                with suppress(TargetError):
                    assert 0 < len(process.read_memory(region.start, 64)) <= 64
    assert 0 < opened < 300
