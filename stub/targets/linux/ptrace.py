"""The ptrace requests that trapline uses. The only module that imports python-ptrace."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

from ptrace.binding.func import ptrace as _ptrace
from ptrace.error import PtraceError

from stub.targets import TargetError

PEEKUSER, POKEUSER, CONT, SINGLESTEP, DETACH, SYSCALL = 3, 6, 7, 9, 17, 24
SETOPTIONS, GETEVENTMSG, GETSIGINFO, SETSIGINFO, GETREGSET, SETREGSET = range(0x4200, 0x4206)
SEIZE, INTERRUPT, LISTEN, PEEKSIGINFO, GETSIGMASK, SETSIGMASK = range(0x4206, 0x420C)
GET_SYSCALL_INFO, GET_RSEQ_CONFIGURATION = 0x420E, 0x420F

# Mark system call stops, and report fork, vfork, clone, exec and the end of a vfork.
FOLLOW_EVERYTHING = 0x3F
TRACE_EXEC, TRACE_EXIT = 0x10, 0x40
KILL_ON_EXIT, SUSPEND_SECCOMP = 0x100000, 0x200000

SIGINFO_SIZE = 128
LARGEST_REGSET = 1 << 17

# Every request comes from one thread, so one buffer serves them all.
_buffer = bytearray(LARGEST_REGSET)
_address = ctypes.addressof(ctypes.c_char.from_buffer(_buffer))
_iovec = (ctypes.c_size_t * 2)(_address, 0)
_iovec_address = ctypes.addressof(_iovec)
_peek_arguments = ctypes.create_string_buffer(16)
_peek_address = ctypes.addressof(_peek_arguments)
_SYSCALL_INFO = struct.Struct("8xQ8xq6Q")
_U64 = struct.Struct("Q")


class PtraceFailed(TargetError):
    def __init__(self, tid: int, number: int) -> None:
        super().__init__(f"ptrace on thread {tid} failed: {os.strerror(number)}")
        self.errno = number


class ThreadGone(TargetError):
    """The thread was killed while stopped. Its exit status is on the way."""

    def __init__(self, tid: int) -> None:
        super().__init__(f"thread {tid} is exiting")
        self.tid = tid


def request(command: int, tid: int, address: int = 0, data: int = 0) -> int:
    try:
        result: int = _ptrace(command, tid, address, data)
    except PtraceError as error:
        if error.errno == errno.ESRCH:
            raise ThreadGone(tid) from None
        raise PtraceFailed(tid, error.errno) from None
    return result


def get_regset(tid: int, note: int, size: int = LARGEST_REGSET) -> bytearray:
    _iovec[1] = size
    request(GETREGSET, tid, note, _iovec_address)
    return _buffer[: _iovec[1]]


def set_regset(tid: int, note: int, block: bytearray) -> None:
    _buffer[: len(block)] = block
    _iovec[1] = len(block)
    request(SETREGSET, tid, note, _iovec_address)


def get_siginfo(tid: int) -> bytes:
    request(GETSIGINFO, tid, 0, _address)
    return bytes(_buffer[:SIGINFO_SIZE])


def set_siginfo(tid: int, info: bytes) -> None:
    _buffer[: len(info)] = info
    request(SETSIGINFO, tid, 0, _address)


def queued_signals(tid: int) -> Iterator[bytes]:
    """The siginfo of each signal that waits for this thread alone."""
    batch, offset = 64, 0
    while True:
        struct.pack_into("QIi", _peek_arguments, 0, offset, 0, batch)
        count = request(PEEKSIGINFO, tid, _peek_address, _address)
        data = bytes(_buffer[: count * SIGINFO_SIZE])
        for start in range(0, len(data), SIGINFO_SIZE):
            yield data[start : start + SIGINFO_SIZE]
        if count < batch:
            return
        offset += count


def event_message(tid: int) -> int:
    request(GETEVENTMSG, tid, 0, _address)
    return int(struct.unpack_from("L", _buffer)[0])


def get_sigmask(tid: int) -> int:
    request(GETSIGMASK, tid, 8, _address)
    mask: int = _U64.unpack_from(_buffer)[0]
    return mask


def set_sigmask(tid: int, mask: int) -> None:
    _U64.pack_into(_buffer, 0, mask)
    request(SETSIGMASK, tid, 8, _address)


def entered_call(tid: int) -> tuple[int, ...]:
    """At a call's entry: the PC, the call's number and its six arguments."""
    request(GET_SYSCALL_INFO, tid, _SYSCALL_INFO.size, _address)
    return _SYSCALL_INFO.unpack_from(_buffer)


def rseq_registration(tid: int) -> tuple[int, int, int]:
    """The address, length and signature of the thread's rseq area. Address 0: it has none."""
    request(GET_RSEQ_CONFIGURATION, tid, 24, _address)
    return struct.unpack_from("QII", _buffer)
