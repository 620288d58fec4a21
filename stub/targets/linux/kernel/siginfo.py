"""The kernel's siginfo: its fields, and its layout as a 32-bit program has it."""

import os
import struct
from signal import (
    SIGALRM,
    SIGBUS,
    SIGCHLD,
    SIGFPE,
    SIGILL,
    SIGIO,
    SIGPROF,
    SIGSEGV,
    SIGSTOP,
    SIGSYS,
    SIGTRAP,
    SIGVTALRM,
)

from stub.targets.arch import SI_KERNEL, SI_USER
from stub.targets.linux.kernel.ptrace import SIGINFO_SIZE
from stub.targets.spans import untagged

SI_TIMER, SI_SIGIO, SI_TKILL = -2, -5, -6
SEGV_ACCERR, POLL_IN, SYS_USER_DISPATCH = 2, 1, 2

FAULTS = frozenset({SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS})

_HEAD = struct.Struct("i4xi")
_FAULT = struct.Struct("i4xiP")
_SENDER = struct.Struct("i4xi0Pi")
WORD_SIZE = struct.calcsize("P")


def bit(number: int) -> int:
    """Return a signal's bit in a mask."""
    return 1 << (number - 1)


EVERY_SIGNAL = (1 << 64) - 1
# Traps, triggers, pads, guards and dispatch raise these.
OUR_FAULTS = (SIGSEGV, SIGTRAP, SIGILL, SIGBUS, SIGSYS)
OUR_FAULT_BITS = sum(map(bit, OUR_FAULTS))
ASYNCHRONOUS = EVERY_SIGNAL - sum(map(bit, FAULTS))


def number_and_code(info: bytes) -> tuple[int, int]:
    return _HEAD.unpack_from(info)


def number_of(info: bytes) -> int:
    return number_and_code(info)[0]


def fault_address(info: bytes) -> int:
    return untagged(_FAULT.unpack_from(info)[2])


def make(number: int, code: int, address: int = 0) -> bytes:
    return _FAULT.pack(number, code, address).ljust(SIGINFO_SIZE, b"\0")


def moved(info: bytes, old: int, new: int) -> bytes:
    """A fault's siginfo, with the address of its instruction changed if it gives one."""
    if fault_address(info) != old:
        return info
    return _FAULT.pack(*number_and_code(info), new) + info[_FAULT.size :]


def is_fault(info: bytes) -> bool:
    """Whether the thread's own instruction raised the signal."""
    number, code = number_and_code(info)
    return code > 0 and number in FAULTS


def is_from_timer(info: bytes) -> bool:
    number, code = number_and_code(info)
    return code == SI_TIMER or (code > 0 and number in (SIGALRM, SIGVTALRM, SIGPROF, SIGIO))


def is_from_perf(info: bytes) -> bool:
    return number_and_code(info) == (SIGSTOP, POLL_IN)


def is_from_us(info: bytes) -> bool:
    _, code, sender = _SENDER.unpack_from(info)
    if (code, sender) == (SI_USER, 0):  # The queue was too full to keep the siginfo.
        return True
    return code == SI_TKILL and sender in (os.getpid(), 0)  # It is 0 in another PID namespace.


def _union_fields(number: int, code: int) -> str:
    """The member of the union that is in use: `i` for each int, `L` for each word."""
    if code == SI_TIMER:
        return "iiL"
    if code == SI_SIGIO or (number == SIGIO and 0 < code < SI_KERNEL):
        return "Li"
    if code <= 0:
        return "iiL"
    if number == SIGCHLD:
        return "iiiLL"
    if number == SIGSYS:
        return "Lii"
    return "LLLL" if number in FAULTS else "ii"


def convert(info: bytes, source_word: int, target_word: int) -> bytes:
    if source_word == target_word:
        return info
    fields = _union_fields(*number_and_code(info))
    word = {4: "I", 8: "Q"}
    source = struct.Struct(f"iii0{word[source_word]}" + fields.replace("L", word[source_word]))
    target = struct.Struct(f"iii0{word[target_word]}" + fields.replace("L", word[target_word]))
    values = zip("iii" + fields, source.unpack_from(info), strict=True)
    packed = target.pack(*(v % (1 << 8 * target_word) if f == "L" else v for f, v in values))
    return packed.ljust(SIGINFO_SIZE, b"\0")
