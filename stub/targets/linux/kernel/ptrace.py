"""ptrace's requests and wait statuses. This is the only module that imports python-ptrace.

python-ptrace makes the calls and names what Linux 2.6 had. The later requests are added here. So
is PTRACE_GETEVENTMSG, for which python-ptrace gives the kernel a buffer that is too small.
"""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from ptrace.binding import func
from ptrace.error import PtraceError

from stub.targets import TargetError

CONT: int = func.PTRACE_CONT
SINGLESTEP: int = func.PTRACE_SINGLESTEP
SYSCALL: int = func.PTRACE_SYSCALL
DETACH: int = func.PTRACE_DETACH
SEIZE, INTERRUPT, LISTEN, _PEEKSIGINFO, _GETSIGMASK, _SETSIGMASK = range(0x4206, 0x420C)
_GET_SYSCALL_INFO, _GET_RSEQ_CONFIGURATION, _SET_DISPATCH, _GET_DISPATCH = range(0x420E, 0x4212)

TRACE_EXEC: int = func.PTRACE_O_TRACEEXEC
KILL_ON_EXIT, SUSPEND_SECCOMP = 0x100000, 0x200000
_USUAL_OPTIONS: int = (
    func.PTRACE_O_TRACESYSGOOD | func.PTRACE_O_TRACEFORK | func.PTRACE_O_TRACEVFORK
    | func.PTRACE_O_TRACECLONE | func.PTRACE_O_TRACEVFORKDONE | TRACE_EXEC
)  # fmt: skip

WALL: int = func.THREAD_TRACE_FLAGS

SIGINFO_SIZE = 128
_LARGEST_REGSET = 1 << 17

# Every request comes from one thread, so one buffer serves them all.
_buffer = bytearray(_LARGEST_REGSET)
_address = ctypes.addressof(ctypes.c_char.from_buffer(_buffer))
_iovec = (ctypes.c_size_t * 2)(_address, 0)
_iovec_address = ctypes.addressof(_iovec)
_peek_arguments = ctypes.create_string_buffer(16)
_SYSCALL_INFO = struct.Struct("4xIQ8xq6Q")
_DISPATCH = struct.Struct("4Q")
_U64 = struct.Struct("Q")


class Event(Enum):
    EXITED = auto()  # The value is the exit code.
    KILLED = auto()  # The value is the signal.
    SIGNAL = auto()  # The value is the signal.
    SYSCALL = auto()
    STOP = auto()  # The value is SIGTRAP, or the stop signal while the process is in a group-stop.
    FORK = auto()
    VFORK = auto()
    CLONE = auto()
    EXEC = auto()  # The tracer makes the value the id that the thread had before.
    VFORK_DONE = auto()
    EXITING = auto()  # The tracer makes the value the exit code, or -1 if the process is ending.
    __hash__ = object.__hash__  # This is much quicker than the hash that Enum gives.


class Status(NamedTuple):
    event: Event
    value: int = 0


_PTRACE_EVENTS = {
    func.PTRACE_EVENT_FORK: Event.FORK,
    func.PTRACE_EVENT_VFORK: Event.VFORK,
    func.PTRACE_EVENT_CLONE: Event.CLONE,
    func.PTRACE_EVENT_EXEC: Event.EXEC,
    func.PTRACE_EVENT_VFORK_DONE: Event.VFORK_DONE,
    func.PTRACE_EVENT_EXIT: Event.EXITING,
    128: Event.STOP,  # This is PTRACE_EVENT_STOP.
}


@cache
def decode(status: int) -> Status:
    if os.WIFEXITED(status):
        return Status(Event.EXITED, os.WEXITSTATUS(status))
    if os.WIFSIGNALED(status):
        return Status(Event.KILLED, os.WTERMSIG(status))
    number = os.WSTOPSIG(status)
    if number == signal.SIGTRAP | 0x80:
        return Status(Event.SYSCALL)
    return Status(_PTRACE_EVENTS.get(status >> 16, Event.SIGNAL), number)


class PtraceFailed(TargetError):
    def __init__(self, tid: int, number: int) -> None:
        super().__init__(f"ptrace on thread {tid} failed: {os.strerror(number)}")
        self.errno = number


class ThreadGone(TargetError):
    """The thread was killed while it was stopped. Its exit status is on the way."""

    def __init__(self, tid: int) -> None:
        super().__init__(f"thread {tid} is exiting")
        self.tid = tid


def request(command: int, tid: int, address: int = 0, data: int = 0) -> int:
    try:
        result: int = func.ptrace(command, tid, address, data)
    except PtraceError as error:
        # SIGKILL moves a leader on to the stop at its exit, where it cannot be told to listen.
        if error.errno == errno.ESRCH or (command, error.errno) == (LISTEN, errno.EIO):
            raise ThreadGone(tid) from None
        raise PtraceFailed(tid, error.errno) from None
    return result


def options_for(attached: bool, leader: bool) -> int:
    """Only a leader needs PTRACE_O_TRACEEXIT, because its exit is silent while others live."""
    options = _USUAL_OPTIONS if attached else _USUAL_OPTIONS | KILL_ON_EXIT
    return options | func.PTRACE_O_TRACEEXIT if leader else options


def set_options(tid: int, options: int) -> None:
    request(func.PTRACE_SETOPTIONS, tid, 0, options)


def get_regset(tid: int, note: int, size: int = _LARGEST_REGSET) -> bytearray:
    _iovec[1] = size
    request(func.PTRACE_GETREGSET, tid, note, _iovec_address)
    return _buffer[: _iovec[1]]


def probe_regset(tid: int, note: int) -> bytes | None:
    """Return None if the kernel has no such regset for the thread."""
    try:
        return bytes(get_regset(tid, note))
    except PtraceFailed:
        return None


def set_regset(tid: int, note: int, block: bytes | bytearray) -> None:
    _buffer[: len(block)] = block
    _iovec[1] = len(block)
    request(func.PTRACE_SETREGSET, tid, note, _iovec_address)


class DebugRegisters:
    """The debug state of a stopped thread, in the form that each CPU's trigger code works on."""

    def __init__(self, tid: int) -> None:
        self._tid = tid

    def peek_user(self, offset: int) -> int:
        return request(func.PTRACE_PEEKUSER, self._tid, offset)

    def poke_user(self, offset: int, value: int) -> None:
        request(func.PTRACE_POKEUSER, self._tid, offset, value)

    def write_regset(self, note: int, block: bytearray) -> None:
        set_regset(self._tid, note, block)


def get_siginfo(tid: int) -> bytes:
    request(func.PTRACE_GETSIGINFO, tid, 0, _address)
    return bytes(_buffer[:SIGINFO_SIZE])


def set_siginfo(tid: int, info: bytes) -> None:
    _buffer[: len(info)] = info
    request(func.PTRACE_SETSIGINFO, tid, 0, _address)


def queued_signals(tid: int) -> Iterator[bytes]:
    """Give the siginfo of each signal that is pending for this thread alone."""
    batch, offset = 64, 0
    while True:
        struct.pack_into("QIi", _peek_arguments, 0, offset, 0, batch)
        count = request(_PEEKSIGINFO, tid, ctypes.addressof(_peek_arguments), _address)
        data = bytes(_buffer[: count * SIGINFO_SIZE])
        for start in range(0, len(data), SIGINFO_SIZE):
            yield data[start : start + SIGINFO_SIZE]
        if count < batch:
            return
        offset += count


def event_message(tid: int) -> int:
    request(func.PTRACE_GETEVENTMSG, tid, 0, _address)
    return int(struct.unpack_from("L", _buffer)[0])


def get_sigmask(tid: int) -> int:
    request(_GETSIGMASK, tid, 8, _address)
    mask: int = _U64.unpack_from(_buffer)[0]
    return mask


def set_sigmask(tid: int, mask: int) -> None:
    _U64.pack_into(_buffer, 0, mask)
    request(_SETSIGMASK, tid, 8, _address)


def is_alive(stopped_tid: int) -> bool:
    """ptrace refuses every request for a stopped thread as soon as that has been sent SIGKILL."""
    try:
        get_sigmask(stopped_tid)
    except ThreadGone:
        return False
    return True


def entered_call(tid: int) -> tuple[int, ...]:
    """At a syscall-enter-stop, return the audit arch, the PC, the number and six arguments."""
    request(_GET_SYSCALL_INFO, tid, _SYSCALL_INFO.size, _address)
    return _SYSCALL_INFO.unpack_from(_buffer)


def rseq_registration(tid: int) -> tuple[int, int, int] | None:
    """Return the address, length and signature of the thread's rseq area, or zeros for none."""
    try:
        request(_GET_RSEQ_CONFIGURATION, tid, 24, _address)
    except PtraceFailed:  # Linux has had this request since 5.13.
        return None
    return struct.unpack_from("QII", _buffer)


class Dispatch(NamedTuple):
    """Syscall user dispatch, which turns the calls made outside a range into SIGSYS."""

    mode: int = 0
    selector: int = 0
    start: int = 0
    length: int = 0


def get_dispatch(tid: int) -> Dispatch:
    try:
        request(_GET_DISPATCH, tid, _DISPATCH.size, _address)
    except PtraceFailed:  # Linux has had this request since 6.4.
        return Dispatch()
    return Dispatch(*_DISPATCH.unpack_from(_buffer))


def has_dispatch(tid: int) -> bool:
    try:
        set_dispatch(tid, get_dispatch(tid))
    except PtraceFailed:
        return False
    return True


def set_dispatch(tid: int, dispatch: Dispatch) -> None:
    _DISPATCH.pack_into(_buffer, 0, *dispatch)
    request(_SET_DISPATCH, tid, _DISPATCH.size, _address)
