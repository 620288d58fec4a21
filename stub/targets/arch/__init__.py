"""One record per CPU. Nothing outside this package asks which CPU it is on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stub.targets.arch.instructions import InstructionSet
from stub.targets.arch.linkage import Linkage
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
    # glibc and musl may keep the dtv's address in different words. It is the first that is not 0.
    dtv_offsets: tuple[int, ...]
    static_blocks_below: bool
    # How far past the start of each block musl's dtv points.
    musl_dtv_bias: int = 0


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
    # Sent with every stop, which saves the client from asking. They all lie in the PC's regset.
    expedited: tuple[Register, ...]
    # No longer than the shortest instruction.
    trap: bytes
    # The traps that debuggers and compilers put in programs, `trap` among them.
    traps: tuple[bytes, ...]
    # How far past a trap instruction the PC is when the thread stops.
    trap_pc_advance: int
    # The `si_code` of the SIGTRAP for a trap instruction, and those for a finished step.
    trap_code: int
    step_codes: frozenset[int]
    syscalls: SyscallAbi
    linkage: Linkage
    tls: TlsAbi
    triggers: TriggerModel
    # Both what a data trigger does and what gdb expects: gdb then steps the access by itself.
    watch_stops_before_access: bool
    instructions: InstructionSet
    # The bytes below the stack pointer that a function may use without moving it.
    red_zone: int = 0
    # The instructions that push the flags, and which bit of those makes the CPU step.
    flag_pushes: tuple[bytes, ...] = ()
    step_flag: tuple[Register, int] | None = None
