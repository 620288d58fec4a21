"""One record per CPU. Nothing outside this package asks which CPU it is on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stub.targets.arch.instructions import InstructionSet
from stub.targets.arch.registers import Register, RegisterFile
from stub.targets.arch.triggers import TriggerModel


@dataclass(frozen=True)
class SyscallAbi:
    """How a program calls the kernel."""

    # Every instruction that makes a call. The first is the one that trapline injects.
    instructions: tuple[bytes, ...]
    number: Register
    # Where the kernel keeps the number during a call. -1 there means no call and no restart.
    current: Register
    arguments: tuple[Register, ...]
    result: Register
    numbers: Mapping[str, int]
    # Whether the kernel sets up a restart, and forgets the call, before it stops for a signal.
    rewinds_before_stop: bool = False

    @cached_property
    def names(self) -> dict[int, str]:
        return {number: name for name, number in self.numbers.items()}


@dataclass(frozen=True)
class TlsAbi:
    """Where thread-local storage lies, relative to the thread pointer."""

    # Given a reader of regsets (note, size) and one of registers.
    thread_pointer: Callable[[Callable[[int, int], bytearray], Callable[[Register], int]], int]
    dtv_offset: int
    static_blocks_below: bool


@dataclass(frozen=True, eq=False)
class Architecture:
    gdb_name: str
    triple: str
    word_size: int
    byte_order: Literal["little", "big"]
    # No mapping of a program reaches above this address.
    user_limit: int
    register_file: RegisterFile
    pc: Register
    sp: Register
    # Sent with every stop, which saves the client from asking.
    expedited: tuple[Register, ...]
    trap: bytes
    # How far past a trap instruction the PC is when the thread stops.
    trap_pc_advance: int
    # The `si_code` of the SIGTRAP for a trap instruction, and those for a finished step.
    trap_code: int
    step_codes: frozenset[int]
    syscalls: SyscallAbi
    tls: TlsAbi
    triggers: TriggerModel
    instructions: InstructionSet
