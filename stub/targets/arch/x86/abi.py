"""x86's conventions for system calls, function calls, thread-local storage and single steps."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from stub.targets.arch import Linkage, SyscallAbi, TlsAbi
from stub.targets.arch.registers import Probe, RawMemory, Register, RegisterValues
from stub.targets.arch.x86 import syscall_numbers
from stub.targets.arch.x86.operands import DIRECTION_FLAG
from stub.targets.arch.x86.registers import TLS_REGSET
from stub.targets.bits import pack32

_SYSCALL = b"\x0f\x05"
_SYSENTER = b"\x0f\x34"
_INT_0X80 = b"\xcd\x80"
_PUSHF = (b"\x9c", b"\x66\x9c")
_TRAP_FLAG = 1 << 8
_NT_X86_SHSTK = 0x204
_EM_386, _EM_X86_64 = 3, 62
_ENDBR64, _ENDBR32 = bytes.fromhex("f30f1efa"), bytes.fromhex("f30f1efb")
JMP_LENGTH = 5
JMP_REACH = range(JMP_LENGTH - (1 << 31), JMP_LENGTH + (1 << 31))
_JMP_BY_NEXT_WORD = bytes.fromhex("ff2500000000")


def syscalls(long_mode: bool, named: Mapping[str, Register]) -> SyscallAbi:
    prefix = "r" if long_mode else "e"
    accumulator = named[f"{prefix}ax"]
    i386 = SyscallAbi(
        instructions=(_INT_0X80, _SYSENTER, _SYSCALL),
        number=accumulator,
        current=named[f"orig_{prefix}ax"],
        arguments=tuple(named[prefix + name] for name in ("bx", "cx", "dx", "si", "di", "bp")),
        result=accumulator,
        table=syscall_numbers.I386,
        epoll_event_size=12,
    )
    if not long_mode:
        return i386
    return replace(
        i386,
        instructions=(_SYSCALL, _INT_0X80),
        arguments=tuple(named[name] for name in ("rdi", "rsi", "rdx", "r10", "r8", "r9")),
        table=syscall_numbers.AMD64,
        compat=i386,
    )


def tls(word_size: int, named: Mapping[str, Register]) -> TlsAbi:
    def thread_pointer(
        read_regset: Callable[[int, int], bytearray], read: Callable[[Register], int]
    ) -> int:
        if word_size == 8:
            return read(named["fs_base"])
        # It is the base of the GDT entry that gs selects, or 0 before the program has set one.
        bases: dict[int, int] = dict(struct.iter_unpack("<II8x", read_regset(*TLS_REGSET)))
        return bases.get(read(named["gs"]) >> 3, 0)

    return TlsAbi(thread_pointer, dtv_offsets=(word_size,), static_blocks_below=True)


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


def encode_jump(distance: int) -> bytes:
    return b"\xe9" + pack32(distance - JMP_LENGTH)


def _jump(word_size: int, source: int, target: int) -> bytes:
    if word_size == 4 or target - source in JMP_REACH:
        return encode_jump(target - source)
    return _JMP_BY_NEXT_WORD + struct.pack("<Q", target)


def linkage(word_size: int, named: Mapping[str, Register]) -> Linkage:
    jump, cleared = partial(_jump, word_size), (named["eflags"], DIRECTION_FLAG)
    if word_size == 4:  # a displacement wraps around, and so reaches everything
        return Linkage(_EM_386, (), None, jump, 1 << 32, {_ENDBR32: _ENDBR32}, cleared)
    arguments = tuple(named[name] for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9"))
    reach = (1 << 31) - JMP_LENGTH
    plain = Linkage(_EM_X86_64, arguments, None, jump, reach, {_ENDBR64: _ENDBR64}, cleared)
    return plain._replace(has_shadow_stack=_has_shadow_stack)


def _has_shadow_stack(probe: Probe) -> bool:
    """The kernel shows the regset only while the thread's shadow stack is on."""
    return probe(_NT_X86_SHSTK) is not None
