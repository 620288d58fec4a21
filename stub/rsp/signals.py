"""gdb's own signal numbers, which the protocol uses, and the kernel's."""

from signal import Signals

from stub.rsp.syntax import BadPacket, number, number_list

_NAMES = """HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM URG STOP TSTP CONT
CHLD TTIN TTOU IO XCPU XFSZ VTALRM PROF WINCH LOST USR1 USR2 PWR"""
_UNKNOWN = 143  # gdb has no name for SIGSTKFLT

_TO_KERNEL = {
    0: 0,
    **{
        index: int(Signals[f"SIG{name}"])
        for index, name in enumerate(_NAMES.split(), 1)
        if f"SIG{name}" in Signals.__members__
    },
    **{45 + index: 33 + index for index in range(31)},
    77: 32,
    78: 64,
    _UNKNOWN: int(Signals.SIGSTKFLT),
}
_TO_GDB = {kernel: gdb for gdb, kernel in _TO_KERNEL.items()}


def to_gdb(kernel: int) -> int:
    return _TO_GDB.get(kernel, _UNKNOWN)


def parse_signal(text: bytes) -> int:
    value = number(text)
    if value not in _TO_KERNEL:
        raise BadPacket(f"Linux has no signal for gdb's number {value}")
    return _TO_KERNEL[value]


def parse_signal_set(text: bytes) -> frozenset[int]:
    return frozenset(_TO_KERNEL[value] for value in number_list(text) if value in _TO_KERNEL)
