"""How long a call that a stop cuts short was to wait, and how it ends if the time runs out."""

import errno
import socket
import struct
import termios
from contextlib import suppress
from typing import NamedTuple

from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import procfs
from stub.targets.linux.tracee import Call, Tracee

_MILLISECONDS_AT = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
# These give the argument that points at a relative timespec, and the result of a timeout.
_TIMESPEC_AT = {
    "nanosleep": (0, 0),
    "clock_nanosleep": (2, 0),
    "epoll_pwait2": (3, 0),
    "io_getevents": (4, 0),
    "io_pgetevents": (4, 0),
    "rt_sigtimedwait": (2, -errno.EAGAIN),
    "semtimedop": (3, -errno.EAGAIN),
}
_RECEIVES = ("accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "read", "readv", "preadv2")
_SENDS = ("connect", "sendto", "sendmsg", "sendmmsg", "write", "writev", "pwritev2")
# These give the option that holds a socket's timeout, and the argument that is the socket.
SOCKET_CALLS = {
    **dict.fromkeys(_RECEIVES, ((socket.SO_RCVTIMEO, 0),)),
    **dict.fromkeys(_SENDS, ((socket.SO_SNDTIMEO, 0),)),
    "sendfile": ((socket.SO_SNDTIMEO, 0), (socket.SO_RCVTIMEO, 1)),
    "splice": ((socket.SO_RCVTIMEO, 0), (socket.SO_SNDTIMEO, 2)),
}
_STEADY_CLOCKS, _ABSOLUTE = (0, 1, 7), 1
_URING_EXTENDED, _URING_ABSOLUTE_OR_REGISTERED = 1 << 3, 3 << 5
_IPC_TIMEOUT = 5
_TERMIOS = struct.Struct("12xIx19s")


class Timeout(NamedTuple):
    seconds: float
    result: int = 0


def in_arguments(tracee: Tracee, call: Call) -> Timeout | None:
    name, arguments = call.operation.removesuffix("_time64"), call.arguments
    word = 4 if call.is_compat else tracee.arch.word_size
    if name in _MILLISECONDS_AT:
        milliseconds = arguments[_MILLISECONDS_AT[name]] % (1 << 32)
        return Timeout(milliseconds / 1000) if milliseconds < 1 << 31 else None
    if name == "io_uring_enter":
        if arguments[3] & (_URING_EXTENDED | _URING_ABSOLUTE_OR_REGISTERED) != _URING_EXTENDED:
            return None
        return _timespec(tracee, tracee.read_words(arguments[4], 3, 8)[2], 8, -errno.ETIME)
    if name not in _TIMESPEC_AT or (name == "clock_nanosleep" and not _is_interval(arguments)):
        return None
    place, result = _TIMESPEC_AT[name]
    is_wide = call.name.endswith(("_time64", "pwait2"))
    address = arguments[_IPC_TIMEOUT if call.name == "ipc" else place]
    return _timespec(tracee, address, 8 if is_wide else word, result)


def _is_interval(arguments: tuple[int, ...]) -> bool:
    return arguments[0] in _STEADY_CLOCKS and not arguments[1] & _ABSOLUTE


def _timespec(tracee: Tracee, address: int, size: int, result: int) -> Timeout | None:
    if not address:
        return None
    seconds, nanoseconds = tracee.read_words(address, 2, size)
    return Timeout(seconds + nanoseconds % (1 << 32) / 1e9, result)


def is_terminal_read(tracee: Tracee, call: Call) -> bool:
    path = procfs.descriptor_path(tracee.tid, call.arguments[0]) if call.name == "read" else None
    return bool(path and path.startswith((b"/dev/tty", b"/dev/pts/")))


def of_descriptor(injector: Injector, tracee: Tracee, call: Call) -> Timeout | None:
    """The thread must stand at the call's entry, where it can ask the file for us."""
    if not injector.space.memory.denial:
        ask = _of_terminal if is_terminal_read(tracee, call) else _of_socket
        with suppress(CallFailed):  # The thread may make no call for us.
            return ask(injector, tracee, call)
    return None


def _of_terminal(injector: Injector, tracee: Tracee, call: Call) -> Timeout | None:
    with injector.small_buffer(tracee, _TERMIOS.size) as (remote, place):
        remote.call("ioctl", call.arguments[0], termios.TCGETS, place)
        flags, controls = _TERMIOS.unpack(tracee.read(place, _TERMIOS.size))
    tenths = 0 if flags & termios.ICANON or controls[termios.VMIN] else controls[termios.VTIME]
    return Timeout(tenths / 10) if tenths else None


def _of_socket(injector: Injector, tracee: Tracee, call: Call) -> Timeout | None:
    arguments = call.arguments
    if call.name == "socketcall":
        arguments = tuple(tracee.read_words(arguments[1], 3, 4))
    for option, place in SOCKET_CALLS.get(call.operation, ()):
        if seconds := _socket_seconds(injector, tracee, arguments[place], option):
            is_connect = call.operation == "connect"
            family = tracee.read_words(arguments[1], 1, 2)[0] if is_connect else socket.AF_UNIX
            return Timeout(
                seconds, -errno.EAGAIN if family == socket.AF_UNIX else -errno.EINPROGRESS
            )
    return None


def _socket_seconds(injector: Injector, tracee: Tracee, descriptor: int, option: int) -> float:
    try:
        seconds, microseconds = socket_option(injector, tracee, descriptor, option)
    except CallFailed:  # It is no socket.
        return 0
    return seconds + microseconds / 1e6


def socket_option(injector: Injector, tracee: Tracee, descriptor: int, option: int) -> list[int]:
    """Return the first two words of the option's value."""
    word, memory = tracee.arch.word_size, injector.space.memory
    with injector.small_buffer(tracee, 3 * word) as (remote, value):
        length = value + 2 * word
        memory.write(length, (2 * word).to_bytes(4, tracee.arch.byte_order))
        remote.call("getsockopt", descriptor, socket.SOL_SOCKET, option, value, length)
        return tracee.read_words(value, 2)
