"""Copies of x86 instructions that work at another address."""

from functools import cache

import capstone
from capstone import x86

from stub.targets.arch.pads import NoPad, Origin
from stub.targets.bytecode import sign_extend
from stub.targets.pads.backend import Copied
from stub.targets.pads.listing import Label, Listing, signed_range, word
from stub.targets.pads.x86.jumps import jump, jump_if, relative

_MAX_LENGTH = 15
_LOCK, _OPERAND_SIZE = 0xF0, 0x66
_REX_W = 8
_CALL_TO_JUMP = 0x30  # in the ModRM byte, from /2 to /4

_REFUSED = {
    **dict.fromkeys(("syscall", "sysenter", "int"), "is a system call"),
    **dict.fromkeys(("int1", "int3", "into", "ud0", "ud1", "ud2", "hlt"), "is a trap"),
    **dict.fromkeys(
        ("lcall", "ljmp", "retf", "retfq", "iret", "iretd", "iretq"), "changes the code segment"
    ),
    "xbegin": "starts a transaction",
}
_COUNTING = ("loop", "loope", "loopne", "jcxz", "jecxz", "jrcxz")


def relocate(listing: Listing, code: bytes, pc: int) -> Copied:
    instruction = _decode(listing.arch.word_size, code, pc)
    code = code[: instruction.size]
    name = instruction.insn_name()
    if name in _REFUSED:
        raise NoPad(f"the instruction at {pc:#x} {_REFUSED[name]}")
    is_direct = capstone.CS_GRP_BRANCH_RELATIVE in instruction.groups or name in _COUNTING
    is_call = name == "call"
    if (is_direct or is_call) and _has_short_operand(instruction):
        raise NoPad(f"the instruction at {pc:#x} is a 16-bit branch")
    if is_direct:
        _direct_branch(listing, instruction, code)
    elif is_call:
        _indirect_call(listing, instruction, code)
    elif code[0] == _LOCK:
        # glibc branches over this prefix while a program has one thread.
        listing.emit(code[:1])
        listing.begin_copy(pc + 1)
        _plain(listing, instruction, code, start=1)
    else:
        _plain(listing, instruction, code)
    return Copied(len(code), is_call)


@cache
def _disassembler(word_size: int) -> capstone.Cs:
    mode = capstone.CS_MODE_64 if word_size == 8 else capstone.CS_MODE_32
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, mode)
    disassembler.detail = True
    return disassembler


def _decode(word_size: int, code: bytes, pc: int) -> capstone.CsInsn:
    instruction = next(_disassembler(word_size).disasm(code[:_MAX_LENGTH], pc, 1), None)
    # capstone gets the length wrong where AVX-512 names a rounding mode.
    if instruction is None or "-sae}" in instruction.op_str:
        raise NoPad(f"the instruction at {pc:#x} is unknown")
    return instruction


def _has_short_operand(instruction: capstone.CsInsn) -> bool:
    return _OPERAND_SIZE in instruction.prefix and not instruction.rex & _REX_W


def _end(instruction: capstone.CsInsn) -> int:
    return int(instruction.address + instruction.size)


def _memory_operand(instruction: capstone.CsInsn) -> x86.X86OpMem | None:
    return next((o.mem for o in instruction.operands if o.type == x86.X86_OP_MEM), None)


def _plain(listing: Listing, instruction: capstone.CsInsn, code: bytes, start: int = 0) -> None:
    memory = _memory_operand(instruction)
    if memory is None or memory.base not in (x86.X86_REG_RIP, x86.X86_REG_EIP):
        listing.emit(code[start:])
        return
    at = instruction.modrm_offset + 1
    found = code[at - 1] & 0xC7 == 5 and code[at : at + 4] == word(memory.disp)
    if not found or memory.base == x86.X86_REG_EIP:
        raise NoPad(f"the instruction at {instruction.address:#x} uses the PC in an unknown way")
    target = _end(instruction) + sign_extend(memory.disp, 32)
    relative(listing, code[start:at], target, code[at + 4 :], is_branch=False)


def _direct_branch(listing: Listing, instruction: capstone.CsInsn, code: bytes) -> None:
    name = instruction.insn_name()
    first, second = instruction.opcode[:2]
    size = 4 if first in (0x0F, 0xE8, 0xE9) else 1
    distance = int.from_bytes(code[-size:], "little", signed=True)
    target = (_end(instruction) + distance) % (1 << 8 * listing.arch.word_size)
    if name == "call":
        _push(listing, _end(instruction))
        listing.arrive(target)
        jump(listing, target)
    elif name == "jmp":
        jump(listing, target)
    elif name in _COUNTING:
        # These have no long form. Taken, the copy skips the jump that follows it.
        onward = Label()
        listing.emit(code[:-1] + b"\x05")
        listing.arrive(_end(instruction))
        jump(listing, onward)
        listing.arrive(target)
        jump(listing, target)
        listing.place(onward)
    else:
        jump_if(listing, (second if first == 0x0F else first) & 0xF, target)


def _indirect_call(listing: Listing, instruction: capstone.CsInsn, code: bytes) -> None:
    size, at = listing.arch.word_size, instruction.modrm_offset
    as_jump = bytearray(code)
    as_jump[at] ^= _CALL_TO_JUMP
    memory = _memory_operand(instruction)
    base = memory.base if memory else instruction.operands[0].reg
    if base in (x86.X86_REG_RSP, x86.X86_REG_ESP):
        if not memory or memory.disp < 0 or memory.disp + size not in signed_range(32):
            raise NoPad(f"the call at {instruction.address:#x} overwrites its own operand")
        # The push comes first, so the operand is a word further away.
        as_jump[at:] = bytes((as_jump[at] & 0x3F | 0x80, code[at + 1])) + word(memory.disp + size)
    _push(listing, _end(instruction))
    listing.origin = Origin(instruction.address, pushed=size)
    _plain(listing, instruction, bytes(as_jump))


def _push(listing: Listing, address: int) -> None:
    """In one instruction, so that the stack never holds half an address."""
    if listing.arch.word_size == 4:
        listing.emit(b"\x68" + word(address))
    else:
        relative(listing, b"\xff\x35", listing.literal(address), is_branch=False)
