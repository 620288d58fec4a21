"""Traps hide from reads, stay under writes, and never put back a stale byte."""

import random

import pytest

from stub.targets.linux.tracee.traps import Traps

SIZE = 64
pytestmark = pytest.mark.parametrize("trap", [b"\xcc", b"\x02\x90", b"\x00\x00\x20\xd4"])


class Memory(bytearray):
    def read(self, address, length):
        return bytes(self[address : address + length])

    def write(self, address, data):
        self[address : address + len(data)] = data


def test_random_planting_lifting_reading_and_writing(trap):
    for seed in range(50):
        rng = random.Random(seed)
        program = Memory(rng.randbytes(SIZE))
        memory = Memory(program)
        traps = Traps(memory)
        for _ in range(100):
            place = rng.randrange(0, SIZE, len(trap))
            if place in traps.planted:
                traps.lift(place)
            else:
                traps.plant(place, trap)
            address = rng.randrange(SIZE)
            data = rng.choice([rng.randbytes(rng.randrange(9)), trap])[: SIZE - address]
            traps.write(address, data)
            program.write(address, data)
            window = rng.randrange(SIZE), rng.randrange(20)
            assert traps.read(*window) == program.read(*window)
            assert all(memory.read(each, len(trap)) == trap for each in traps.planted)
        for place in list(traps.planted):
            traps.lift(place)
        assert memory == program


def planted(trap):
    memory = Memory(b"o" * SIZE)
    traps = Traps(memory)
    traps.plant(8, trap)
    return memory, traps


def test_code_that_replaced_a_trap_is_shown_and_kept(trap):
    memory, traps = planted(trap)
    memory.write(0, b"n" * SIZE)
    assert traps.read(0, SIZE) == b"n" * SIZE
    traps.lift(8)
    assert memory == b"n" * SIZE


def test_a_lifted_trap_was_planted_until_the_program_puts_its_own_there(trap):
    memory, traps = planted(trap)
    traps.lift(8)
    assert traps.was_planted(8)
    memory.write(8, trap)
    assert not traps.was_planted(8)


def test_a_child_can_lift_a_trap_that_its_parent_lifted_after_the_fork(trap):
    memory, parent = planted(trap)
    copy = Memory(memory)
    parent.lift(8)
    parent.plant(16, trap)
    child = Traps(copy)
    child.inherit(parent)
    assert list(child.planted) == [8]
    child.lift(8)
    assert copy == b"o" * SIZE


def test_copies_of_traps_are_found_wherever_they_are_and_nothing_else_is(trap):
    for seed in range(50):
        rng = random.Random(seed)
        code, half = rng.randbytes(SIZE), SIZE + 16
        memory = Memory(code + rng.randbytes(16 + half))
        program = memory[:half] * 2
        traps = Traps(memory)
        for place in rng.sample(range(0, SIZE, len(trap)), 6):
            traps.plant(place, trap)
        memory[half:] = memory[:half]
        for place in rng.sample(sorted(traps.planted), 3):
            traps.lift(place)
        for address, original in traps.copies(range(2 * half)):
            traps.write(address, original)
        assert traps.read(0, 2 * half) == program
