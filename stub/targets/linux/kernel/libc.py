"""System calls that Python's standard library lacks."""

import ctypes
import errno
import os
import signal
import struct

from stub.targets.arch.host import host_architecture

_libc = ctypes.CDLL(None, use_errno=True)
# A void pointer takes an int or bytes, and converts either quickly.
_SYSCALL = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * 7, use_errno=True)
_syscall = _SYSCALL(("syscall", _libc))
_KCMP_VM = 1
_UNUSED = (0,) * 6


def _checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(name: str, *arguments: int | bytes) -> int:
    number = host_architecture().syscalls.numbers[name]
    return _checked(_syscall(number, *arguments, *_UNUSED[len(arguments) :]))


def is_thread_of(pid: int, tid: int) -> bool:
    try:
        syscall("tgkill", pid, tid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def share_memory(first: int, second: int) -> bool:
    """False too if the kernel will not tell."""
    try:
        return syscall("kcmp", first, second, _KCMP_VM) == 0
    except OSError:
        return False


def robust_list(tid: int) -> int:
    """Return the address of the head of a thread's list of robust futexes."""
    head, length = ctypes.c_size_t(), ctypes.c_size_t()
    syscall("get_robust_list", tid, ctypes.addressof(head), ctypes.addressof(length))
    return head.value


def signal_descriptor(*numbers: int) -> int:
    """Block signals, and return a descriptor that is readable while one of them is pending."""
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    mask = struct.pack("Q120x", sum(1 << (number - 1) for number in numbers))
    return _checked(_libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def disable_address_randomization() -> None:
    query, addr_no_randomize = ctypes.c_ulong(0xFFFFFFFF), 0x40000
    _checked(_libc.personality(_checked(_libc.personality(query)) | addr_no_randomize))
