"""A decoded x86 instruction. Given the values of registers, it tells which memory it touches."""

import re
from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch.instructions import Access, RegisterReader
from stub.targets.arch.x86.xsave import XsaveLayout
from stub.targets.bits import signed

MAX_LENGTH = 15
DIRECTION_FLAG = 1 << 10

# Offsets from an operand's address, with lengths.
Pieces = list[tuple[int, int]]
# Turns an offset in a segment into an address, or into None if the segment's base is unknown.
Segment = Callable[[int, RegisterReader], int | None]
# Which elements of a vector operand take part, one bit each.
Mask = Callable[[RegisterReader], int]


class Field(NamedTuple):
    """Some bits of a register, such as `ah`."""

    register: str
    shift: int
    bits: int

    def value(self, read: RegisterReader) -> int:
        return read(self.register) >> self.shift & (1 << self.bits) - 1


class Address(NamedTuple):
    terms: tuple[tuple[str, int], ...]  # register, scale
    displacement: int
    mask: int
    # Whether the displacement counts from the instruction's first byte.
    relative: bool = False
    segment: Segment | None = None

    def value(self, pc: int, read: RegisterReader, offset: int = 0) -> int | None:
        address = self.displacement + offset + (pc if self.relative else 0)
        for register, scale in self.terms:
            address += read(register) * scale
        address &= self.mask
        return self.segment(address, read) if self.segment else address


class Operand(NamedTuple):
    address: Address
    size: int
    reads: bool
    writes: bool
    # This is given if register values decide which of the operand's bytes are touched.
    pieces: Callable[[RegisterReader], Pieces] | None = None


class Move(NamedTuple):
    """A register that the instruction changes. Before, it held what `source` does minus `step`."""

    register: str
    source: str
    step: int
    # Whether the direction flag reverses the step.
    directed: bool = False


class Instruction(NamedTuple):
    length: int
    # None if its accesses are unknown.
    operands: tuple[Operand, ...] | None
    moves: tuple[Move, ...] = ()
    jumps: bool = False
    # The mask registers that it leaves empty.
    cleared: tuple[str, ...] = ()

    def accesses(self, pc: int, read: RegisterReader) -> list[Access] | None:
        if self.operands is None:
            return None
        found = []
        for operand in self.operands:
            pieces = operand.pieces(read) if operand.pieces else [(0, operand.size)]
            for offset, length in pieces:
                if (address := operand.address.value(pc, read, offset)) is None:
                    return None
                found.append(Access(address, length, operand.reads, operand.writes))
        return found

    def rewind(self, read: RegisterReader) -> RegisterReader:
        """The registers before this instruction, given those after it.

        A mask that has been cleared is lost, so it is taken to have selected every element.
        """
        before = dict.fromkeys(self.cleared, (1 << 128) - 1)
        for move in self.moves:
            backwards = move.directed and read("eflags") & DIRECTION_FLAG
            before[move.register] = read(move.source) + (move.step if backwards else -move.step)
        return lambda name: before[name] if name in before else read(name)


def repeated(count: Field, size: int, read: RegisterReader) -> Pieces:
    """One iteration of a `rep` instruction, if any are left."""
    return [(0, size)] if count.value(read) else []


def table_entry(index: Field, read: RegisterReader) -> Pieces:
    return [(index.value(read), 1)]


def bit_string(bit: Field, read: RegisterReader) -> Pieces:
    """The word that holds a bit. The bit's number is signed, and may lead outside the operand."""
    number = signed(bit.value(read), bit.bits)
    size = bit.bits // 8
    return [(number // bit.bits * size, size)]


def masked(mask: Mask, element: int, count: int, read: RegisterReader) -> Pieces:
    """One piece for each run of adjacent elements that the mask selects."""
    bits = f"{mask(read) % (1 << count):b}"[::-1]
    return [(run.start() * element, len(run[0]) * element) for run in re.finditer("1+", bits)]


def packed(mask: Mask, element: int, count: int, read: RegisterReader) -> Pieces:
    """One piece that holds all the selected elements side by side."""
    selected = (mask(read) % (1 << count)).bit_count()
    return [(0, selected * element)] if selected else []


def saved_state(
    layout: XsaveLayout, requested: Field, formats: tuple[bool, ...], read: RegisterReader
) -> Pieces:
    """An XSAVE area, as far as it reaches in the longest of the formats that it may have."""
    return [(0, max(layout.extent(requested.value(read), compacted) for compacted in formats))]
