"""What threads wait for, where their time goes, and how often things happen to them."""

import errno
from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register

# What a call returns when a stop or a signal ends its wait: EINTR, and the kernel's ERESTART*.
_CUT_SHORT = frozenset({-errno.EINTR, -512, -513, -514, -516})


class BlockedCall(NamedTuple):
    name: str
    arguments: tuple[int, ...]

    @classmethod
    def numbered(cls, arch: Architecture, number: int, arguments: tuple[int, ...]) -> "BlockedCall":
        return cls(arch.syscalls.names.get(number, f"syscall_{number}"), arguments)


class Usage(NamedTuple):
    """A thread's life in seconds, less the time for which the debugger has held it."""

    user: float
    system: float
    # None where the kernel keeps no scheduler statistics. The time then counts as sleep.
    cpu_wait: float | None
    lock_wait: float
    sleep: float
    # The time spent on locks or asleep before the attach. The kernel does not record which it was.
    before_attach: float
    voluntary_switches: int
    involuntary_switches: int


class Count(NamedTuple):
    """How often an event happened in all, and between the last two marks. None means unknown."""

    event: str
    total: int | None
    latest: int | None
    # Where the numbers come from, or why there are none.
    source: str


def call_in_registers(
    arch: Architecture, get: Callable[[Register], int], read: Callable[[int, int], bytes]
) -> BlockedCall | None:
    """The call that a stopped thread was woken from, going by its registers and its code."""
    abi, modulus = arch.syscalls, 1 << 8 * arch.word_size
    cut_short = get(abi.result) - modulus in _CUT_SHORT
    arguments = tuple(map(get, abi.arguments))
    if not abi.rewinds_before_stop:
        number = get(abi.current)
        in_call = cut_short and number < modulus // 2
        return BlockedCall.numbered(arch, number, arguments) if in_call else None
    # The PC is back at a call that will be made again, and just after one that has failed.
    size = len(abi.instructions[0])
    if read(get(arch.pc) - (size if cut_short else 0), size) not in abi.instructions:
        return None
    return BlockedCall.numbered(arch, get(abi.number), () if cut_short else arguments)
