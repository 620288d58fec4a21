"""Registers as data. One table gives the target XML, the `g` layout and the regset offsets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from stub.targets import TargetError

NT_PRSTATUS = 1
NT_PRFPREG = 2

# Reads a regset of a stopped thread, by its note type. None if the kernel refuses.
Probe = Callable[[int], bytes | None]


class Regset(NamedTuple):
    """A block of registers as ptrace and core files hold it: its ELF note type and full size."""

    note: int
    size: int


@dataclass(frozen=True, slots=True)
class Register:
    """A register of `size` bytes, stored at `offset` in a regset.

    `load` and `store` replace the plain copy where the regset holds another form than gdb's.
    """

    name: str
    size: int
    type: str
    regset: Regset
    offset: int
    group: str | None = None
    load: Callable[[bytearray], bytes] | None = None
    store: Callable[[bytearray, bytes], None] | None = None

    def read(self, block: bytearray) -> bytes:
        if self.load:
            return self.load(block)
        return bytes(block[self.offset : self.offset + self.size])

    def write(self, block: bytearray, value: bytes) -> None:
        if self.store:
            self.store(block, value)
        else:
            block[self.offset : self.offset + self.size] = value


class RegisterValues(Protocol):
    """The registers of a stopped thread."""

    def get(self, register: Register, signed: bool = False) -> int: ...
    def set(self, register: Register, value: int) -> None: ...


class RawMemory(Protocol):
    """The memory of a process as it really is, with trapline's changes showing."""

    def read(self, address: int, length: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> None: ...


class VectorType(NamedTuple):
    id: str
    element: str
    length: int


class UnionType(NamedTuple):
    id: str
    fields: tuple[tuple[str, str], ...]  # name, type


class FlagsType(NamedTuple):
    id: str
    size: int
    bits: tuple[tuple[str, int], ...]  # name, bit number


class Feature(NamedTuple):
    """A group of registers under the name that gdb knows it by."""

    name: str
    registers: tuple[Register, ...]
    types: tuple[VectorType | UnionType | FlagsType, ...] = ()


@dataclass(frozen=True)
class RegisterFile:
    """All of a CPU's registers. A register's number is its place in `registers`."""

    features: tuple[Feature, ...]
    # How many leading features a client assumes when it cannot read a description.
    assumed_features: int
    # Whether clients announce that they can read a description. gdb does so only for x86.
    described_on_offer: bool = False
    # The kernel refuses these regsets until the thread has used them. Show zeros until then.
    dormant_notes: frozenset[int] = frozenset()

    @cached_property
    def registers(self) -> tuple[Register, ...]:
        return tuple(r for feature in self.features for r in feature.registers)

    @cached_property
    def assumed_registers(self) -> tuple[Register, ...]:
        return tuple(r for f in self.features[: self.assumed_features] for r in f.registers)

    @cached_property
    def by_name(self) -> dict[str, Register]:
        return {register.name: register for register in self.registers}

    def numbered(self, number: int) -> Register:
        if number >= len(self.registers):
            raise TargetError(f"there is no register {number}")
        return self.registers[number]
