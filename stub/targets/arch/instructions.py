"""What trapline needs to know about a machine instruction."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

# The value of a register, by the name it has in the register file.
RegisterReader = Callable[[str], int]
# Gives so many bytes of memory at an address, or raises NotEmulated.
Loader = Callable[[int, int], bytes]
_Test = Callable[[bytes], bool]

# How many bytes of code to pass to `past_write` and to `step_targets`.
LOOKBACK = 64
LOOKAHEAD = 80


class Access(NamedTuple):
    """Memory that one execution of an instruction touches."""

    address: int
    length: int
    reads: bool
    writes: bool


class NotEmulated(Exception):
    """The CPU has to run this instruction."""


class Effect(NamedTuple):
    """All that one execution of an instruction does."""

    next_pc: int
    registers: Mapping[str, int]
    # Each either reads or writes. Only the last can write, and then `data` is what it writes.
    accesses: Sequence[Access]
    data: bytes = b""
    # It is of a kind that repeats, as under x86's `rep`, and stays at the PC until it is done.
    repeats: bool = False
    # It would use a shadow stack too, if the thread had one.
    calls: bool = False


class PlainStore(NamedTuple):
    """An instruction whose whole effect is to write `data` and go on to `next_pc`."""

    address: int
    data: bytes
    next_pc: int


class Flow(NamedTuple):
    """Where control can go from an instruction, whatever the registers hold."""

    length: int
    # Whether control can come to the next instruction: at once, or when a call returns.
    falls_through: bool
    # The destination, if the instruction is a direct branch or call.
    target: int | None = None
    # True for an indirect branch or call, a return, a system call or a trap.
    opaque: bool = False


class InstructionSet(Protocol):
    max_length: int

    def flow(self, code: bytes, pc: int) -> Flow | None:
        """Describe the instruction at the start of `code`. None if even its length is unknown."""

    def step_targets(self, code: bytes, pc: int, read: RegisterReader) -> list[int] | None:
        """Where to put traps to step the start of `code`, or None to use the kernel's step.

        A sequence from a load-exclusive to its store-exclusive is one step, because a stop
        inside makes the store fail. `code` holds LOOKAHEAD bytes, where there are so many.
        """
        return _sequence_exits(self, code, pc) if self.is_load_exclusive(code) else None

    def is_load_exclusive(self, code: bytes) -> bool:
        return False

    def is_store_exclusive(self, code: bytes) -> bool:
        return False

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        """What the instruction at the start of `code` is about to touch. None if unknown."""

    def can_emulate(self, read: RegisterReader) -> bool:
        """Whether the thread is in the ordinary mode, which `effect` assumes."""
        return True

    def effect(
        self, code: bytes, pc: int, read: RegisterReader, load: Loader, most: int = 0
    ) -> Effect:
        """Work out what the instruction at the start of `code` does, or raise NotEmulated.

        One that repeats is run as often as fits in `most` bytes, and at least once.
        """

    def plain_store(self, code: bytes, pc: int, read: RegisterReader) -> PlainStore | None:
        """The effect of the instruction at the start of `code`, if it is only a store."""
        try:
            effect = self.effect(code, pc, read, _refuse_load)
        except NotEmulated:
            return None
        if effect.registers or not effect.data:
            return None
        return PlainStore(effect.accesses[0].address, effect.data, effect.next_pc)

    def past_write(self, code: bytes, pc: int, read: RegisterReader, span: range) -> Access | None:
        """What the last instruction in `code`, which has just run, wrote into `span`, if anything.

        `pc` is the address that follows `code`. The answer is reliable only with LOOKBACK bytes,
        and misses a call's push. A CPU that stops before a watched access has no need of this.
        """
        return None


def _refuse_load(_address: int, _length: int) -> bytes:
    raise NotEmulated


def is_in_sequence(instructions: Sequence[bytes], is_load: _Test, is_store: _Test) -> bool:
    """Whether the first instruction is a load-exclusive, or precedes the store that follows one."""
    exclusives = (each for each in instructions if is_load(each) or is_store(each))
    return is_load(instructions[0]) or is_store(next(exclusives, b""))


def _sequence_exits(instructions: InstructionSet, code: bytes, pc: int) -> list[int] | None:
    """The addresses at which control leaves the exclusive sequence that begins `code`.

    A sequence consists of every instruction on a path from the load to a store. They need not be
    adjacent, because compilers put the code for a failed comparison between them.
    """
    successors = _successors(instructions, code, pc)
    inside = {at for at in successors if instructions.is_store_exclusive(code[at - pc :])}
    while leading := {at for at, to in successors.items() if to & inside} - inside:
        inside |= leading
    return sorted({to for at in inside for to in successors[at]} - inside) or None


def _successors(instructions: InstructionSet, code: bytes, pc: int) -> dict[int, set[int]]:
    """Map each instruction to those that can follow it, up to a store, load or indirect jump."""
    successors: dict[int, set[int]] = {}
    pending = {pc}
    while pending:
        at = pending.pop()
        rest = code[at - pc :] if at >= pc else b""
        flow = instructions.flow(rest, at)
        if flow is None or flow.opaque or (at != pc and instructions.is_load_exclusive(rest)):
            continue
        successors[at] = {at + flow.length} if flow.falls_through else set()
        if flow.target is not None:
            successors[at].add(flow.target)
        if not instructions.is_store_exclusive(rest):
            pending |= successors[at] - successors.keys()
    return successors
