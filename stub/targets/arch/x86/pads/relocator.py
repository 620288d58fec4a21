"""Copies of x86 instructions that work at another address."""

from capstone import CsInsn, x86

from stub.targets.arch.pads import NoPad, Origin, backend
from stub.targets.arch.pads.listing import Listing
from stub.targets.arch.x86.decoder import LOCK, disassemble, has_16_bit_operand, is_direct_branch
from stub.targets.arch.x86.pads.jumps import jump_if, relative
from stub.targets.bits import pack32, signed, signed_range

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


def relocate(listing: Listing, code: bytes, pc: int) -> backend.Copied:
    instruction = disassemble(listing.word_size, code, pc)
    # capstone gets the length wrong where AVX-512 names a rounding mode.
    if instruction is None or "-sae}" in instruction.op_str:
        raise NoPad(f"the instruction at {pc:#x} is unknown")
    code = code[: instruction.size]
    name = instruction.insn_name()
    if name in _REFUSED:
        raise NoPad(f"the instruction at {pc:#x} {_REFUSED[name]}")
    is_direct, is_call = is_direct_branch(instruction), name == "call"
    if (is_direct or is_call) and has_16_bit_operand(listing.word_size, code):
        raise NoPad(f"the instruction at {pc:#x} is a 16-bit branch")
    if is_direct:
        _direct_branch(listing, instruction, code)
    elif is_call:
        _indirect_call(listing, instruction, code)
    elif code[0] == LOCK:
        # glibc branches over this prefix while a program has one thread.
        listing.emit(code[:1])
        listing.begin_copy(pc + 1)
        _plain(listing, instruction, code, start=1)
    else:
        _plain(listing, instruction, code)
    return backend.Copied(len(code), is_call)


def _end(instruction: CsInsn) -> int:
    return int(instruction.address + instruction.size)


def _memory_operand(instruction: CsInsn) -> x86.X86OpMem | None:
    return next((o.mem for o in instruction.operands if o.type == x86.X86_OP_MEM), None)


def _plain(listing: Listing, instruction: CsInsn, code: bytes, start: int = 0) -> None:
    memory = _memory_operand(instruction)
    if memory is None or memory.base not in (x86.X86_REG_RIP, x86.X86_REG_EIP):
        listing.emit(code[start:])
        return
    at = instruction.modrm_offset + 1
    found = code[at - 1] & 0xC7 == 5 and code[at : at + 4] == pack32(memory.disp)
    if not found or memory.base == x86.X86_REG_EIP:
        raise NoPad(f"the instruction at {instruction.address:#x} uses the PC in an unknown way")
    target = _end(instruction) + signed(memory.disp, 32)
    relative(listing, code[start:at], target, code[at + 4 :], is_branch=False)


def _direct_branch(listing: Listing, instruction: CsInsn, code: bytes) -> None:
    name = instruction.insn_name()
    first, second = instruction.opcode[:2]
    size = 4 if first in (0x0F, 0xE8, 0xE9) else 1
    distance = int.from_bytes(code[-size:], "little", signed=True)
    target = (_end(instruction) + distance) % (1 << 8 * listing.word_size)
    if name == "call":
        _push(listing, _end(instruction))
        listing.leave(target)
    elif name == "jmp":
        listing.jump(target)
    elif name in _COUNTING:
        # These have no long form, so the copy branches over the 5-byte jump that follows it.
        listing.emit(code[:-1] + b"\x05")
        listing.leave_if_taken(_end(instruction), target)
    else:
        jump_if(listing, (second if first == 0x0F else first) & 0xF, target)


def _indirect_call(listing: Listing, instruction: CsInsn, code: bytes) -> None:
    size, at = listing.word_size, instruction.modrm_offset
    as_jump = bytearray(code)
    as_jump[at] ^= _CALL_TO_JUMP
    memory = _memory_operand(instruction)
    base = memory.base if memory else instruction.operands[0].reg
    if base in (x86.X86_REG_RSP, x86.X86_REG_ESP):
        if not memory or memory.disp < 0 or memory.disp + size not in signed_range(32):
            raise NoPad(f"the call at {instruction.address:#x} overwrites its own operand")
        # The push comes first, so the operand is a word further away.
        as_jump[at:] = bytes((as_jump[at] & 0x3F | 0x80, code[at + 1])) + pack32(memory.disp + size)
    _push(listing, _end(instruction))
    listing.origin = Origin(instruction.address, pushed=size)
    _plain(listing, instruction, bytes(as_jump))


def _push(listing: Listing, address: int) -> None:
    """Push a return address in one instruction, so that the stack never holds half of one."""
    if listing.word_size == 4:
        listing.emit(b"\x68" + pack32(address))
    else:
        relative(listing, b"\xff\x35", listing.literal(address), is_branch=False)
