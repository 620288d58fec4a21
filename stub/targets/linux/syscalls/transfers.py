"""Finishes a blocking transfer that one of our stops has ended after part of its bytes.

Such a call returns what it has done, and the kernel does not restart it. At each stop the thread
stands as if it had returned. When it is resumed, it first makes calls for the rest, whose results
are added to the first.
"""

import math
import os
import socket
import time
from contextlib import suppress
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import procfs
from stub.targets.linux.syscalls import buffers, timeouts
from stub.targets.linux.tracee import Call, State, Tracee

# These give the call that moves one piece, and the argument that holds the flags.
_TRANSFERS = {
    "write": ("write", None),
    "writev": ("write", None),
    "sendto": ("sendto", 3),
    "sendmsg": ("sendto", 2),
    "recvfrom": ("recvfrom", 3),
    "recvmsg": ("recvfrom", 2),
    "sendfile": ("sendfile", None),
}
_FLAGS_THAT_CARRY_OVER = socket.MSG_NOSIGNAL | socket.MSG_MORE | socket.MSG_WAITALL
_STREAMS = (b"pipe:", b"socket:", b"/dev/pts/", b"/dev/tty")


class Unfinished(NamedTuple):
    call: Call
    pieces: list[range]
    done: int
    # If the socket has a timeout, the transfer is given up when a stop finds this time past.
    deadline: float = math.inf

    def rest(self) -> range:
        """Return what is left of the piece that is under way, which is empty after the last."""
        skipped = self.done
        for piece in self.pieces:
            if skipped < piece.stop - piece.start:
                return piece[skipped:]
            skipped -= piece.stop - piece.start
        return range(0)


def find_unfinished(tracee: Tracee, call: Call) -> Unfinished | None:
    """The thread is leaving a call that we have interrupted."""
    if call.name not in _TRANSFERS or call.is_compat or call.pc != tracee.registers.pc:
        return None
    done, place = _result(tracee), _TRANSFERS[call.name][1]
    flags = 0 if place is None else call.arguments[place] % (1 << 32)
    waits_for_all = flags & socket.MSG_WAITALL or not call.name.startswith("recv")
    if done <= 0 or flags & ~_FLAGS_THAT_CARRY_OVER or not waits_for_all:
        return None
    unfinished = Unfinished(call, _pieces(tracee, call), done)
    return unfinished if unfinished.rest() and _blocks(tracee.tid, call.arguments[0]) else None


def _pieces(tracee: Tracee, call: Call) -> list[range]:
    if call.name == "sendfile":
        return [range(call.arguments[3])]
    if call.name == "recvmsg" and tracee.read_words(call.arguments[1], 5)[4]:
        return []  # A call for the rest would lose its control messages.
    found, is_vector = buffers.buffers_of(tracee, call) or (), call.name.endswith(("v", "msg"))
    return [b.claim.span for b in found if (b.unit if is_vector else b.argument == 1)]


def _result(tracee: Tracee) -> int:
    return tracee.registers.get(tracee.arch.syscalls.result, signed=True)


def _blocks(tid: int, descriptor: int) -> bool:
    is_stream = (procfs.descriptor_path(tid, descriptor) or b"").startswith(_STREAMS)
    with suppress(TargetError):  # Another thread has closed it.
        return is_stream and not procfs.descriptor_flags(tid, descriptor) & os.O_NONBLOCK
    return False


def begin_rest(injector: Injector, tracee: Tracee, unfinished: Unfinished) -> Unfinished | None:
    """Take the thread into a call for the next piece, unless the client has moved it on."""
    call, rest = unfinished.call, unfinished.rest()
    name, place = _TRANSFERS[call.name]
    is_as_left = (tracee.registers.pc, _result(tracee)) == (call.pc, unfinished.done)
    numbers = tracee.arch.syscalls.numbers
    if is_as_left and name in numbers and injector.confinement.is_unfiltered(tracee):
        flags = 0 if place is None else call.arguments[place]
        arguments: tuple[int, ...] = (call.arguments[0], rest.start, len(rest), flags, 0, 0)
        if name == "sendfile":  # The kernel has moved its offset on.
            arguments = (*call.arguments[:3], len(rest), 0, 0)
        with suppress(CallFailed):
            deadline = min(unfinished.deadline, _deadline(injector, tracee, call))
            if time.monotonic() < deadline:
                injector.enter_extra_call(tracee, Call(numbers[name], name, arguments, call.pc))
                return unfinished._replace(deadline=deadline)
    return None


def _deadline(injector: Injector, tracee: Tracee, call: Call) -> float:
    descriptor = call.arguments[0]
    if not (procfs.descriptor_path(tracee.tid, descriptor) or b"").startswith(b"socket:"):
        return math.inf
    kind = timeouts.socket_option(injector, tracee, descriptor, socket.SO_TYPE)[0] % (1 << 32)
    if kind != socket.SOCK_STREAM:  # A datagram is whole however short it is.
        return 0
    timeout = timeouts.of_descriptor(injector, tracee, call)
    return time.monotonic() + timeout.seconds if timeout else math.inf


def end_rest(tracee: Tracee, unfinished: Unfinished) -> Unfinished | None:
    """At the exit of such a call, show the sum as the first one's result. Return what is left."""
    moved = max(0, _result(tracee)) if tracee.state is State.SYSCALL_EXIT else 0
    goes_on = moved == len(unfinished.rest()) or (tracee.interrupted and _can_go_on(tracee))
    unfinished = unfinished._replace(done=unfinished.done + moved)
    tracee.syscall.end_extra_call()
    tracee.set_syscall_result(unfinished.done)
    return unfinished if goes_on and unfinished.rest() else None


def _can_go_on(tracee: Tracee) -> bool:
    return tracee.was_cut_short() or _result(tracee) > 0
