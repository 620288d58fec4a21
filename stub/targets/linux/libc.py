"""System calls that Python's standard library lacks."""

import ctypes
import os
import signal
import struct

from stub.targets.arch.host import host_architecture

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def _checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(name: str, *arguments: int | bytes) -> int:
    number = host_architecture().syscalls.numbers[name]
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    return _checked(_libc.syscall(*words))


def signal_descriptor(number: int) -> int:
    """Block a signal, and return a descriptor that is readable while it is pending."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    mask = struct.pack("Q120x", 1 << (number - 1))
    return _checked(_libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def disable_address_randomization() -> None:
    query, addr_no_randomize = ctypes.c_ulong(0xFFFFFFFF), 0x40000
    _checked(_libc.personality(_checked(_libc.personality(query)) | addr_no_randomize))
