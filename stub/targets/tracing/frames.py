"""A trace frame as it is stored. Pads write the same form, so every field is aligned.

A header is followed by blocks. Each has a header of its own, and data padded to a whole word.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register

WORD = 8
# The size of the whole frame, the tracepoint's number, and the PC.
FRAME_HEADER = struct.Struct("=IIQ")
# The length of the data, the kind, and an address or a variable's number.
BLOCK_HEADER = struct.Struct("=IIQ")
VALUE = struct.Struct("=Q")


class Kind(IntEnum):
    REGISTERS = 1  # some number of registers, from the first, in gdb's order
    MEMORY = 2
    VARIABLE = 3


class Block(NamedTuple):
    kind: int
    place: int
    data: bytes


class Frame(NamedTuple):
    tracepoint: int
    pc: int
    blocks: Sequence[Block]

    def encode(self) -> bytes:
        body = b"".join(
            BLOCK_HEADER.pack(len(data), kind, place) + data.ljust(padded(len(data)), b"\0")
            for kind, place, data in self.blocks
        )
        return FRAME_HEADER.pack(FRAME_HEADER.size + len(body), self.tracepoint, self.pc) + body

    def of_kind(self, kind: Kind) -> list[Block]:
        return [block for block in self.blocks if block.kind == kind]

    def registers(self, arch: Architecture) -> list[bytes | None]:
        """Each register's value, if it was collected. The PC is always known."""
        data = b"".join(block.data for block in self.of_kind(Kind.REGISTERS))
        values: list[bytes | None] = []
        offset = 0
        for register in arch.register_file.registers:
            value = data[offset : offset + register.size]
            if not value and register is arch.pc:
                value = self.pc.to_bytes(register.size, arch.byte_order)
            values.append(value or None)
            offset += register.size
        return values

    def memory(self, address: int, length: int) -> bytes:
        """Read up to the first byte that was not collected."""
        found = b""
        for _, start, data in sorted(self.of_kind(Kind.MEMORY)):
            if start <= address + len(found):
                found += data[address + len(found) - start :]
        return found[:length]

    def variable(self, number: int) -> int | None:
        values = {b.place: VALUE.unpack(b.data)[0] for b in self.of_kind(Kind.VARIABLE)}
        return values.get(number)


def padded(length: int) -> int:
    return length + -length % WORD


def general_registers(arch: Architecture) -> Sequence[Register]:
    """On every CPU, gdb numbers the general registers first, and the PC is the last of them."""
    registers = arch.register_file.registers
    return registers[: registers.index(arch.pc) + 1]


def offsets(frames: bytes) -> Iterator[int]:
    """Yield where each frame begins. The program can overwrite a ring, so sizes may be wrong."""
    offset = 0
    while offset + FRAME_HEADER.size <= len(frames):
        yield offset
        offset += max(FRAME_HEADER.unpack_from(frames, offset)[0], FRAME_HEADER.size)


def decode(frames: bytes, offset: int = 0) -> Frame:
    size, tracepoint, pc = FRAME_HEADER.unpack_from(frames, offset)
    end, offset = min(offset + size, len(frames)), offset + FRAME_HEADER.size
    blocks = []
    while offset + BLOCK_HEADER.size <= end:
        length, kind, place = BLOCK_HEADER.unpack_from(frames, offset)
        offset += BLOCK_HEADER.size
        if offset + length <= end and (kind != Kind.VARIABLE or length == VALUE.size):
            blocks.append(Block(kind, place, frames[offset : offset + length]))
        offset += padded(length)
    return Frame(tracepoint, pc, blocks)
