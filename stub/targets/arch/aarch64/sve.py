"""The SVE regset. After its header come FP/SIMD registers until the thread first uses SVE.

A thread can change its vector length. Its registers are then cut or padded to the described size.
"""

import struct
from functools import partial
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.arch.registers import Register, Regset

NT_ARM_SVE = 0x405

_HEADER = struct.Struct("<IIHHH2x")
_WHOLE = 1  # the flag for the form with whole registers
_V_SIZE = 16
_CONTROL_SIZE = 4

# Both forms hold the registers in this order: z0 to z31, p0 to p15, ffr, fpsr, fpcr.
FIRST_PREDICATE, FFR, FPSR, FPCR = 32, 48, 49, 50


class Lengths(NamedTuple):
    """The thread's vector length and the longest that it could choose, in bytes."""

    current: int
    longest: int


class _Header(NamedTuple):
    size: int
    max_size: int
    length: int
    max_length: int
    flags: int


def lengths(block: bytes) -> Lengths:
    header = _header(block)
    return Lengths(header.length, header.max_length)


def register(vector: Lengths, index: int, name: str, type_id: str) -> Register:
    place = _whole_place(vector.current, index)
    size = place.stop - place.start
    load, store = partial(_load, index, size), partial(_store, index)
    return Register(name, size, type_id, _regset(vector), place.start, None, load, store)


def granule_count(vector: Lengths) -> Register:
    def load(block: bytearray) -> bytes:
        return (_header(block).length // 8).to_bytes(8, "little")

    def store(_block: bytearray, _value: bytes) -> None:
        raise TargetError("vg is read-only: only the program can change its vector length")

    return Register("vg", 8, "int", _regset(vector), 0, None, load, store)


def _regset(vector: Lengths) -> Regset:
    return Regset(NT_ARM_SVE, _whole_size(vector.longest))


def _header(block: bytes | bytearray) -> _Header:
    return _Header(*_HEADER.unpack_from(block))


def _load(index: int, size: int, block: bytearray) -> bytes:
    return bytes(block[_place(_header(block), index)][:size]).ljust(size, b"\0")


def _store(index: int, block: bytearray, value: bytes) -> None:
    header = _header(block)
    place = _place(header, index)
    if header.size <= _HEADER.size or any(value[place.stop - place.start :]):
        _make_whole(block)
        place = _whole_place(header.length, index)
    room = place.stop - place.start
    block[place] = value[:room] + block[place][len(value) :]


def _make_whole(block: bytearray) -> None:
    header = _header(block)
    values = [block[_place(header, index)] for index in range(FPCR + 1)]
    whole = header._replace(size=_whole_size(header.length), flags=header.flags | _WHOLE)
    block[:] = _HEADER.pack(*whole).ljust(len(block), b"\0")
    for index, value in enumerate(values):
        start = _whole_place(header.length, index).start
        block[start : start + len(value)] = value


def _place(header: _Header, index: int) -> slice:
    """Where the block holds a register. Any bytes of it that are missing count as zero."""
    if header.size <= _HEADER.size:  # the thread is in SME's streaming mode
        return slice(0, 0)
    if header.flags & _WHOLE:
        return _whole_place(header.length, index)
    return _place_among(_V_SIZE, 0, index)


def _whole_place(length: int, index: int) -> slice:
    return _place_among(length, length // 8, index)


def _whole_size(length: int) -> int:
    return _aligned(_whole_place(length, FPCR).stop)


def _place_among(vector_size: int, predicate_size: int, index: int) -> slice:
    predicates = _HEADER.size + FIRST_PREDICATE * vector_size
    controls = _aligned(predicates + (FPSR - FIRST_PREDICATE) * predicate_size)
    if index < FIRST_PREDICATE:
        start, size = _HEADER.size + index * vector_size, vector_size
    elif index < FPSR:
        start, size = predicates + (index - FIRST_PREDICATE) * predicate_size, predicate_size
    else:
        start, size = controls + (index - FPSR) * _CONTROL_SIZE, _CONTROL_SIZE
    return slice(start, start + size)


def _aligned(offset: int) -> int:
    return offset + -offset % 16
