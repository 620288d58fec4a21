"""The ELF reader, against pyelftools and against damaged files."""

import io
import random

import pytest
from elftools.elf.elffile import ELFFile

from stub.targets.elf import BadElf
from stub.targets.elf.headers import read_header, read_segments
from stub.targets.elf.sections import Sections

NAMES = (b"main", b"_start", b"start", b"printf")


def read_all(data):
    def read(offset, length):
        return data[offset : offset + length]

    header = read_header(read)
    sections = Sections(read, header)
    return read_segments(read, header), list(sections.symbols(NAMES)), list(sections.probes())


@pytest.fixture
def program(build):
    with open(build("counter.c"), "rb") as file:
        return file.read()


def test_it_agrees_with_pyelftools(program):
    segments, symbols, _ = read_all(program)
    theirs = ELFFile(io.BytesIO(program))
    assert [(s.offset, s.start, s.file_size, s.memory_size, s.flags) for s in segments] == [
        (s["p_offset"], s["p_vaddr"], s["p_filesz"], s["p_memsz"], s["p_flags"])
        for s in theirs.iter_segments()
    ]
    assert {(name, entry.value, entry.size) for name, entry in symbols} == {
        (symbol.name.encode(), symbol["st_value"], symbol["st_size"])
        for symbol in theirs.get_section_by_name(".symtab").iter_symbols()
        if symbol.name.encode() in NAMES and symbol["st_shndx"] != "SHN_UNDEF"
    }


def test_damage_raises_one_kind_of_error(program):
    rng, refused = random.Random(89), 0
    for _ in range(500):
        data = bytearray(program)
        for _ in range(20):  # the tables are at the two ends
            data[rng.randrange(-2500, 200)] = rng.choice((0, 0x7F, 0xFF))
        try:
            read_all(bytes(data))
        except BadElf:
            refused += 1
    assert 0 < refused < 500
