"""One record per CPU. Nothing outside this package asks which CPU it is on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from stub.targets.arch.instructions import InstructionSet
from stub.targets.arch.pads.backend import Backend
from stub.targets.arch.registers import Probe, RawMemory, Register, RegisterFile, RegisterValues
from stub.targets.arch.triggers import TriggerModel

# Values of `si_code` in a SIGTRAP.
SI_USER, TRAP_BRKPT, TRAP_TRACE, TRAP_HWBKPT, SI_KERNEL = 0, 1, 2, 4, 0x80


@dataclass(frozen=True)
class SyscallAbi:
    """How a program calls the kernel."""

    # Every instruction that makes a call. The first is the one that trapline injects.
    instructions: tuple[bytes, ...]
    number: Register
    # Holds the number during a call. With -1 there, the kernel neither makes nor restarts one.
    current: Register
    arguments: tuple[Register, ...]
    result: Register
    # Words of the form `name=number`.
    table: str
    # Whether the kernel sets up a restart, and forgets the call, before it stops for a signal.
    rewinds_before_stop: bool = False
    epoll_event_size: int = 16
    # The 32-bit calls that a 64-bit program can make too.
    compat: "SyscallAbi | None" = None

    @cached_property
    def numbers(self) -> dict[str, int]:
        pairs = (word.split("=") for word in self.table.split())
        return {name: int(number) for name, number in pairs}

    @cached_property
    def names(self) -> dict[int, str]:
        return {number: name for name, number in self.numbers.items()}


class TlsAbi(NamedTuple):
    """Where thread-local storage lies, relative to the thread pointer."""

    # Finds the pointer, given a function that reads a regset and one that reads a register.
    thread_pointer: Callable[[Callable[[int, int], bytearray], Callable[[Register], int]], int]
    # Where the address of the dtv, the thread's table of TLS blocks, may be. glibc and musl can
    # use different words, so take the first that is not 0.
    dtv_offsets: tuple[int, ...]
    static_blocks_below: bool
    # How far past the start of each block musl's dtv points.
    musl_dtv_bias: int = 0


class TrapAbi(NamedTuple):
    """How the kernel reports traps, single steps and signals. `Architecture` has methods to ask."""

    # The trap instructions that debuggers and compilers put in programs.
    instructions: tuple[bytes, ...]
    # The `si_code` values that end a single step, and the one that a trap instruction raises.
    step_codes: tuple[int, ...]
    trap_code: int = TRAP_BRKPT
    # How far past a trap instruction the PC is when the thread stops.
    pc_advance: int = 0
    # A signal handler begins with its `ucontext_t` so far above the stack pointer, if it has one.
    context_at: int | None = None


class Linkage(NamedTuple):
    """How a CPU calls a function, and how a live patch redirects one function to another."""

    # `e_machine` in the header of an ELF file.
    machine: int
    # The registers that take a function's first arguments. The others go on the stack.
    arguments: tuple[Register, ...]
    # The register that takes the return address, or None if that goes on the stack.
    link: Register | None
    # The shortest code for a jump from one address to another, at a function's entry.
    # It branches once, and changes only registers that no call preserves or passes anything in.
    jump: Callable[[int, int], bytes]
    # The shortest form of that jump reaches at least this many bytes in both directions.
    near_reach: int
    # Maps each instruction that marks a valid target of indirect calls to the one to put there.
    landings: Mapping[bytes, bytes]
    # Bits of a status register that must be clear when a function is entered.
    cleared: tuple[Register, int] | None = None
    # The bits of a saved return address that are not a pointer-authentication signature.
    address_mask: int = (1 << 64) - 1
    # Whether a thread has a shadow stack, which lets it return only to where a real call was made.
    has_shadow_stack: Callable[[Probe], bool] = lambda _: False

    def landing(self, code: bytes) -> bytes:
        """What must precede a jump that overwrites the function which starts with `code`."""
        return next((new for old, new in self.landings.items() if code.startswith(old)), b"")


@dataclass(frozen=True, eq=False)
class Architecture:
    gdb_name: str
    triple: str
    word_size: int
    # No mapping of a program reaches above this address.
    user_limit: int
    register_file: RegisterFile
    pc: Register
    sp: Register
    # These go with every stop, so that the client need not ask. All lie in the PC's regset.
    expedited: tuple[Register, ...]
    # The trap that trapline plants. It is no longer than the shortest instruction.
    trap: bytes
    trap_abi: TrapAbi
    syscalls: SyscallAbi
    linkage: Linkage
    tls: TlsAbi
    triggers: TriggerModel
    instructions: InstructionSet
    # Imports the code generator when it is first called, which keeps start-up quick.
    pad_backend: Callable[[], Backend]
    byte_order: Literal["little", "big"] = "little"
    # The bytes below the stack pointer that a function may use without moving it.
    red_zone: int = 0
    # The flags in /proc/PID/smaps that `mprotect` clears unless it is given these bits.
    extra_rights: tuple[tuple[bytes, int], ...] = ()
    # Removes what the kernel's single step has left where the program could see it. Call it after
    # the step, with the code that was at the PC before.
    hide_step: Callable[[bytes, RegisterValues, RawMemory], None] = lambda *_: None

    def is_trap(self, code: bytes) -> bool:
        """Whether `code` starts with a trap instruction, be it ours or the program's own."""
        return code.startswith(self.trap_abi.instructions)

    def trap_address(self, pc: int, si_code: int) -> int | None:
        """The address of the trap instruction that raised a SIGTRAP, or None if none did."""
        return pc - self.trap_abi.pc_advance if si_code == self.trap_abi.trap_code else None

    def is_step_end(self, si_code: int) -> bool:
        """Whether a SIGTRAP in a single-stepped thread means that the step is done."""
        return si_code in self.trap_abi.step_codes
