"""Goes through x86-64 code in a straight line. capstone's text is far quicker than its detail."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import capstone

from stub.targets.arch.pads.lines import Line, Role

_BRANCH = re.compile(r"j.*|loop.*|xbegin")
_ROLES = {
    **dict.fromkeys(("nop", "int3"), Role.PADDING),
    **dict.fromkeys(("call", "lcall", "syscall", "sysenter", "int"), Role.CALL),
    **dict.fromkeys(("ret", "retf", "retfq", "iretq", "ud2"), Role.RETURN),
    **dict.fromkeys(("endbr64", "cmp", "test", "push"), Role.PLAIN),
    "hlt": Role.CALL,
    ".byte": Role.INVALID,
}
_MOVES = frozenset({"mov", "movabs", "movzx", "movsx", "movsxd", "lea"})
# These change only their first operand.
_ARITHMETIC = frozenset({"add", "sub", "and", "or", "xor", "shl", "shr", "sar", "neg", "pop"})
_ACCUMULATOR = frozenset({"rax", "eax", "ax", "al", "ah"})
_ARGUMENT = re.compile(r"[re](di|si|dx)|r(10|8|9)d?")
_CONSTANT = re.compile(r"[re]ax, (0x[0-9a-f]+|\d)")
# This is what zeros decode as.
_ZEROS = ("add", "byte ptr [rax], al")


@cache
def _disassembler() -> capstone.Cs:
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    disassembler.skipdata = True
    return disassembler


def sweep(code: bytes, pc: int) -> Iterator[Line]:
    for address, _, mnemonic, operands in _disassembler().disasm_lite(code, pc):
        yield Line(address, *_meaning(mnemonic, operands))


@lru_cache(4096)
def _meaning(mnemonic: str, operands: str) -> tuple[Role, int]:
    name, first = mnemonic.rpartition(" ")[2], operands.partition(",")[0]
    if (name, operands) == _ZEROS:
        return Role.INVALID, 0
    if name in _ROLES:
        return _ROLES[name], 0
    if _BRANCH.fullmatch(name):
        if not operands[:1].isdigit():
            return Role.INDIRECT_JUMP, 0
        return Role.JUMP if name == "jmp" else Role.BRANCH, int(operands, 16)
    if name == "mov" and (constant := _CONSTANT.fullmatch(operands)):
        return Role.NUMBER, int(constant[1], 16)
    if name == "xor" and operands in ("eax, eax", "rax, rax"):
        return Role.NUMBER, 0
    if name in _MOVES and _ARGUMENT.fullmatch(first):
        return Role.ARGUMENT, 0
    is_known = name in _MOVES or name in _ARITHMETIC
    return Role.PLAIN if is_known and first not in _ACCUMULATOR else Role.OTHER, 0
