"""Filters, really run: they stop every call whose footprint meets a point, and change nothing."""

import random
import signal
import struct
from types import SimpleNamespace

import pytest

from stub.targets.linux.syscalls import buffers, direct
from stub.targets.linux.syscalls.rules import Among, rule_for
from stub.targets.linux.tracee import Call
from stub.targets.pads import compile_filter, examine_recipe
from stub.targets.pads.call_sites import Way
from stub.targets.pads.filter_tests import LIST_SIZE, MOST_RANGES, TABLE_SIZE, condensed, pack_list
from stub.targets.pads.site import Filter
from stub.targets.spans import common, span
from tests.targets.pads.cpus import PAGE, WITH_PADS
from tests.targets.pads.test_conditions import NOPS

TABLE, BUFFERS = 0x20_1000_0000, 0x7000_0000


class Bench:
    """One filter that looks its call up by number, before a trap that stands for the call."""

    def __init__(self, cpu, rng):
        self.cpu, self.rng, arch = cpu, rng, cpu.arch
        nop = bytes.fromhex(NOPS[cpu.name])
        self.call = cpu.site + len(nop)
        cpu.write(cpu.site, nop + cpu.traps(8))
        cpu.write(cpu.stack.start, rng.randbytes(len(cpu.stack)))
        cpu.write(TABLE, bytes(TABLE_SIZE))
        rules = {number: rule_for(name) for number, name in arch.syscalls.names.items()}
        recipe = Filter(Way(cpu.site, self.call), self.call, compile_filter(arch, TABLE, rules))
        self.pad = cpu.place(examine_recipe(arch, cpu.site, nop, recipe), rng)

    def set(self, among, *ranges):
        self.cpu.write(TABLE + among * LIST_SIZE, pack_list(condensed(ranges)))

    def stops(self, name, *arguments):
        cpu, abi = self.cpu, self.cpu.arch.syscalls
        registers = cpu.random_registers(self.rng)
        registers[abi.number.name] = abi.numbers.get(name, name)
        registers.update(zip((each.name for each in abi.arguments), arguments, strict=False))
        stack = cpu.program_stack(registers)
        number, after = cpu.run(registers)
        assert cpu.program_stack(registers) == stack
        if (pc := after[cpu.pc]) != self.call:
            origin = self.pad.origin_at(pc)
            assert origin.testing
            assert pc == self.pad.stop or number == signal.SIGSEGV
            after |= origin.registers(cpu.arch.pc, cpu.arch.sp, after.__getitem__, cpu.load)
        assert after == {**registers, cpu.pc: self.call}
        return pc != self.call


@pytest.fixture
def bench(cpu):
    return Bench(cpu, random.Random(14))


def claims_of(cpu, name, arguments):
    def read_words(address, count):
        data = cpu.read(cpu.data, PAGE)[address - cpu.data :] if address >= cpu.data else b""
        return struct.unpack_from(f"<{count}Q", data.ljust(8 * count, b"\0"))

    tracee = SimpleNamespace(arch=cpu.arch, read_words=read_words)
    shapes = buffers.SHAPES.get(name, direct.shapes_of(Call(0, name, arguments, 0), 8))
    return [each.claim for each in buffers.of_shapes(shapes or (), tracee, arguments)]


@pytest.mark.parametrize("name", WITH_PADS)
def test_a_call_is_stopped_if_a_buffer_meets_a_point(bench, cpu):
    rng, known = bench.rng, cpu.arch.syscalls.numbers
    names = sorted(known.keys() & {*buffers.SHAPES, *direct.SHAPES})
    structured = [each for each in names if each.endswith(("v", "v2", "msg", "select6"))]

    def word():
        near = cpu.data + 8 * rng.randrange(256), BUFFERS + rng.randrange(PAGE)
        return rng.choice([0, 1, 2, 3, rng.randrange(1, 9), *near])

    passed = met = 0
    for name in 2 * names + 40 * structured:
        cpu.write(cpu.data, struct.pack("<512Q", *(word() for _ in range(512))))
        arguments = tuple(word() for _ in range(6))
        guard = span(
            rng.choice([BUFFERS, cpu.data]) + rng.randrange(PAGE), rng.choice([1, 64, 999])
        )
        denies_reads = rng.random() < 0.5
        bench.set(Among.WRITTEN, guard)
        bench.set(Among.READ, *[guard] * denies_reads)
        claims = claims_of(cpu, name, arguments)
        meets = any(common(s, guard) and (denies_reads or r != buffers.READS) for s, r in claims)
        is_stopped = bench.stops(name, *arguments)
        assert is_stopped or not meets, (name, arguments, guard)
        passed, met = passed + (not is_stopped), met + meets
    assert min(passed, met) > 50


@pytest.mark.parametrize("name", WITH_PADS)
def test_the_edges_of_a_range_and_the_calls_that_have_no_buffer(bench, cpu):
    bench.set(Among.WRITTEN, range(BUFFERS, BUFFERS + 8), range(BUFFERS + 99, BUFFERS + 100))
    bench.set(Among.REMAPPED, range(BUFFERS, BUFFERS + PAGE))
    reads = {(-4, 4): False, (-4, 5): True, (7, 1): True, (8, 91): False, (8, 92): True}
    assert {each: bench.stops("read", 0, BUFFERS + each[0], each[1]) for each in reads} == reads
    assert bench.stops("read", 0, 0x5A << 56 | BUFFERS, 1), "a tagged pointer"
    assert bench.stops("read", 0, BUFFERS + 8, (1 << 64) - 1)
    assert [bench.stops(number) for number in ("getppid", "execve", 999, 1 << 40)] == [0, 1, 1, 1]
    mappings = {(BUFFERS, 3, 0x32): True, (BUFFERS, 3, 0x22): False, (0, 5, 0x22): True}
    assert {each: bench.stops("mmap", each[0], 1, *each[1:]) for each in mappings} == mappings
    for path, flags, is_stopped in [(b"/proc/self/mem", 2, 1), (b"mem", 0, 0), (b"memo", 2, 0)]:
        cpu.write(cpu.data, path + b"\0")
        assert bench.stops("openat", 0, cpu.data, flags) == is_stopped


def test_condensed_ranges_cover_all_and_fit_a_list():
    rng = random.Random(3)
    for _ in range(200):
        spans = [span(rng.randrange(2000), rng.randrange(9)) for _ in range(rng.randrange(60))]
        found, wanted = condensed(spans), {address for each in spans for address in each}
        covered = [address for each in found for address in each]
        assert covered == sorted(set(covered))
        assert set(covered) >= wanted
        assert len(found) == MOST_RANGES or set(covered) == wanted
