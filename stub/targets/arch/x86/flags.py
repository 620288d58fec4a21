"""The bits of EFLAGS that matter to a debugger."""

from stub.targets.arch.registers import RawMemory, Register, RegisterValues

_TRAP_FLAG = 1 << 8
DIRECTION_FLAG = 1 << 10
_RESUME_FLAG = 1 << 16
_PUSHF = (b"\x9c", b"\x66\x9c")


def hide_trap_flag(
    flags: Register, sp: Register, instruction: bytes, registers: RegisterValues, memory: RawMemory
) -> None:
    """Clear the trap flag in the word that a single-stepped `pushf` has pushed.

    Otherwise the program would pop the flag later, and die of SIGTRAP. The kernel shows the flag
    in the register only if the program has set it itself, and in that case it stays.
    """
    if instruction.startswith(_PUSHF) and not registers.get(flags) & _TRAP_FLAG:
        second_byte = registers.get(sp) + 1
        cleared = bytes(byte & ~(_TRAP_FLAG >> 8) for byte in memory.read(second_byte, 1))
        memory.write(second_byte, cleared)


def set_resume_flag(flags: Register, registers: RegisterValues, wanted: bool) -> None:
    """While this flag is set, the CPU ignores execute triggers. One instruction clears it."""
    old = registers.get(flags)
    new = old | _RESUME_FLAG if wanted else old & ~_RESUME_FLAG
    if new != old:
        registers.set(flags, new)
