"""Compares predicted accesses with those that footprint.c sees under an emulator."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.targets.pads.cpus import gcc

ARENA = range(0x20000000, 0x20000800)
MIDDLE = ARENA.start + len(ARENA) // 2
IMAGE_SIZE = 576


class Case(NamedTuple):
    source: str
    code: bytes
    image: bytes
    predicted: list


def nonzero(generator, size):
    """A number in which no byte is zero, so that a store of any part of it shows."""
    return int.from_bytes(bytes(generator.choices(range(1, 256), k=size)), "little")


def packed(values, size):
    return sum(value % (1 << 8 * size) << 8 * size * n for n, value in enumerate(values))


def footprint(accesses):
    marks = bytearray(len(ARENA))
    for address, length, reads, writes in accesses:
        assert length > 0
        for each in range(address, address + length):
            marks[ARENA.index(each)] = reads | writes << 1
    return marks


def mismatches(cpu, model, cases, directory):
    program = directory / "footprint"
    gcc(cpu, "-O1", "-static", "-o", program, Path(__file__).with_name("footprint.c"))
    requests = b"".join(case.code + case.image.ljust(IMAGE_SIZE, b"\0") for case in cases)
    command = [f"qemu-{cpu}-static", "-cpu", model, program]
    replies = subprocess.check_output(command, input=requests, cwd=directory)
    seen = (replies[start : start + len(ARENA)] for start in range(0, len(replies), len(ARENA)))
    pairs = zip(cases, seen, strict=True)
    return [case.source for case, marks in pairs if marks != footprint(case.predicted)]
