"""Bulk data: memory, files and core dumps."""

import operator
from dataclasses import replace

from ..measures import MB, Rate, Throughput
from ..rig import Data
from ..row import AtLeast, Row
from ..scenario import Scenario

DUMP = "dump binary memory output buffer buffer+size"
SMALL, LARGE = 4096, 32 * MB


def transfer(data: Data, *commands: str) -> Scenario:
    return Scenario("buffer", ("{input}",), timed=commands, data=data, compare=operator.eq)


def small_dumps(compressible: bool) -> Rate:
    repeat = f"python for _ in range({{n}}): gdb.execute('{DUMP}')"
    return Rate(transfer(Data(SMALL, compressible), repeat), units=SMALL / MB)


def large_dump(compressible: bool) -> Throughput:
    return Throughput(transfer(Data(LARGE, compressible), DUMP))


REMOTE_GET = transfer(Data(100 * MB), "remote get {input} output")
GCORE = replace(transfer(Data(LARGE), "gcore output"), compare=operator.contains)

ROWS = [
    Row("dump-4k-random", "MB/s", small_dumps(compressible=False), AtLeast(1)),
    Row("dump-4k-compressible", "MB/s", small_dumps(compressible=True), AtLeast(1)),
    Row("dump-32m-random", "MB/s", large_dump(compressible=False), AtLeast(1)),
    Row("dump-32m-compressible", "MB/s", large_dump(compressible=True), AtLeast(1)),
    Row("remote-get-100m", "MB/s", Throughput(REMOTE_GET), AtLeast(1)),
    Row("gcore-32m", "MB/s", Throughput(GCORE), AtLeast(1)),
]
