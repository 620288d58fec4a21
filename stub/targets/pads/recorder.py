"""Generates the code with which a pad writes a trace frame, for any CPU."""

from stub.targets.arch.pads import NoPad
from stub.targets.arch.pads.listing import Label
from stub.targets.bytecode.opcodes import Op
from stub.targets.pads.frame import Frame
from stub.targets.tracing import frames
from stub.targets.tracing.frames import BLOCK_HEADER, FRAME_HEADER, WORD, Kind, padded

REGISTERS_NEEDED = 4
# Frames are limited in size because other threads wait while one is written.
MAX_FRAME = 1 << 16
_HALF = WORD // 2
_UNROLLED = 8 * WORD


class Recorder:
    """Register `start` points to the frame, `cursor` to its end. The other two are for scratch."""

    def __init__(self, frame: Frame) -> None:
        self._emitter = emitter = frame.emitter
        self._listing = emitter.listing
        self._frame = frame
        self._value = emitter.temporary
        self.start, self.cursor, self.pointer, self.count = emitter.slots[-REGISTERS_NEEDED:]
        # An upper bound on the size of the frame so far.
        self.most = 0

    def add(self, target: int, value: int) -> None:
        self._emitter.apply(Op.ADD, target, value)

    def read_cell(self, target: int, cell: int) -> None:
        """This leaves the cell's address in `pointer`."""
        self._emitter.constant(self.pointer, cell)
        self._emitter.fetch(target, self.pointer, 0, WORD)

    def write_cell(self, source: int, cell: int) -> None:
        self._emitter.constant(self.pointer, cell)
        self._emitter.store(source, self.pointer, 0, WORD)

    def add_to_cell(self, source: int, cell: int) -> None:
        self.read_cell(self._value, cell)
        self._emitter.binary(Op.ADD, self._value, source)
        self._emitter.store(self._value, self.pointer, 0, WORD)

    def begin_frame(self, tracepoint: int) -> None:
        self._emitter.move(self.cursor, self.start)
        self._put(tracepoint, _HALF, _HALF)
        self._put(self._listing.site, WORD, WORD)
        self.add(self.cursor, FRAME_HEADER.size)
        self.most = FRAME_HEADER.size

    def end_frame(self) -> int:
        """Return the register that holds the frame's size."""
        self._emitter.binary(Op.SUB, self.cursor, self.start)
        self._emitter.store(self.cursor, self.start, 0, _HALF)
        return self.cursor

    def registers(self) -> None:
        count = len(frames.general_registers(self._frame.arch))
        self._emitter.constant(self.count, 0)
        self._begin_block(Kind.REGISTERS, self.count, WORD * count)
        for number in range(count):
            self._frame.read(self._value, number)
            self._emitter.store(self._value, self.cursor, WORD * number, WORD)
        self.add(self.cursor, WORD * count)

    def variable(self, number: int, cell: int) -> None:
        self._emitter.constant(self.count, number)
        self._begin_block(Kind.VARIABLE, self.count, WORD)
        self._emitter.constant(self.pointer, cell)
        self._copy(WORD)

    def memory(self, address: int, length: int) -> None:
        """Record `length` bytes from the address that the register `address` holds."""
        if not length:
            return
        self._begin_block(Kind.MEMORY, address, length)
        self._emitter.move(self.pointer, address)
        if length > _UNROLLED:
            self._emitter.constant(self.count, length // _UNROLLED)
            self._listing.place(again := Label())
            self._copy(_UNROLLED)
            self.add(self.pointer, _UNROLLED)
            self.add(self.count, -1)
            self._emitter.branch(self.count, again, if_zero=False)
            length %= _UNROLLED
        self._copy(length)

    def string(self, address: int, limit: int) -> None:
        """Like `memory`, but stop after a zero byte. This overwrites the register `address`."""
        if not limit:
            return
        emitter, again, end = self._emitter, Label(), Label()
        emitter.move(self.pointer, self.cursor)
        self._begin_block(Kind.MEMORY, address, limit)
        emitter.constant(self.count, limit)
        self._listing.place(again)
        self.add(self.count, -1)
        self.add(self.cursor, 1)
        emitter.fetch(self._value, address, 0, 1)
        emitter.store(self._value, self.cursor, -1, 1)
        emitter.branch(self._value, end, if_zero=True)
        self.add(address, 1)
        emitter.branch(self.count, again, if_zero=False)
        self._listing.place(end)
        emitter.constant(address, limit)
        emitter.binary(Op.SUB, address, self.count)
        emitter.store(address, self.pointer, 0, _HALF)
        self.add(self.cursor, WORD - 1)
        self._emitter.apply(Op.BIT_AND, self.cursor, -WORD)

    def _begin_block(self, kind: Kind, place: int, length: int) -> None:
        self.most += BLOCK_HEADER.size + padded(length)
        if self.most > MAX_FRAME:
            raise NoPad(f"a frame can take more than {MAX_FRAME} bytes")
        self._put(length, 0, _HALF)
        self._put(kind, _HALF, _HALF)
        self._emitter.store(place, self.cursor, WORD, WORD)
        self.add(self.cursor, BLOCK_HEADER.size)

    def _put(self, value: int, offset: int, size: int) -> None:
        self._emitter.constant(self._value, value)
        self._emitter.store(self._value, self.cursor, offset, size)

    def _copy(self, length: int) -> None:
        """Copy from `pointer` to `cursor`. Read no extra byte, as its page may be unmapped."""
        offset = 0
        for size in (8, 4, 2, 1):
            while length - offset >= size:
                self._emitter.fetch(self._value, self.pointer, offset, size)
                self._emitter.store(self._value, self.cursor, offset, size)
                offset += size
        self.add(self.cursor, padded(length))
