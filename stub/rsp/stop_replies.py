"""Turns a stop into the packet that tells the client about it."""

from binascii import hexlify
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from signal import SIGTRAP

from stub.diagnostics import announce_end
from stub.rsp.client import Client
from stub.rsp.signals import to_gdb
from stub.targets import TargetError
from stub.targets.api import stops
from stub.targets.api.requests import PointKind
from stub.targets.api.target import Thread
from stub.targets.arch import Architecture

_WATCH_KEYS = {PointKind.WRITE: b"watch", PointKind.READ: b"rwatch", PointKind.ACCESS: b"awatch"}
_BREAK_KEYS = {PointKind.BREAK: b"swbreak", PointKind.HARDWARE_BREAK: b"hwbreak"}


def stop_reply(client: Client, stop: stops.Stop) -> bytes:
    """In all-stop mode, this also selects the thread, as the client assumes."""
    match stop:
        case stops.ProcessEnded():
            return _ending(client, stop)
        case stops.ThreadExited():
            return b"w%02x;%b" % (stop.status, client.thread_text(stop.thread))
        case stops.NothingRunning():
            return b"N"
    if not client.target.policy.non_stop:
        client.selected, client.latest_stop = stop.thread, stop
    number = to_gdb(stop.signal if isinstance(stop, stops.Signalled) else SIGTRAP)
    disabled = client.server.disabled_packets
    if "T" in disabled:
        return b"S%02x" % number
    thread = next(iter(client.target.threads(stop.thread)), None)
    named = b"" if "Tthread" in disabled else b"thread:%b;" % client.thread_text(stop.thread)
    if client.dialect.is_lldb and thread:
        named += b"hexname:%b;" % hexlify(thread.name_and_core()[0])
    registers = _expedited(thread) if thread and _knows_layout(client, thread, stop) else b""
    return b"T%02x%b%b%b" % (number, _reason(client, stop), registers, named)


def _ending(client: Client, stop: stops.ProcessEnded) -> bytes:
    announce_end(stop.status, stop.signal)
    if client.target.policy.non_stop:
        client.notifications.ended.add(stop.thread.pid)
    reply = b"X%02x" % to_gdb(stop.signal) if stop.signal else b"W%02x" % stop.status
    with_pid = b"multiprocess+" in client.dialect.features
    return reply + b";process:%x" % stop.thread.pid if with_pid else reply


def _reason(client: Client, stop: stops.Stop) -> bytes:
    match stop:
        case stops.BreakpointHit():
            key = _BREAK_KEYS[stop.kind]
            return key + b":;" if key + b"+" in client.dialect.features else b""
        case stops.WatchpointHit():
            return b"".join(b"%b:%x;" % (_WATCH_KEYS[kind], at) for kind, at in stop.hits)
        case stops.SyscallReached():
            return b"syscall_%b:%x;" % (b"entry" if stop.entering else b"return", stop.number)
        case stops.Spawned():
            return _event(client, stop.how.encode(), client.thread_text(stop.child))
        case stops.VforkDone():
            return _event(client, b"vforkdone", b"")
        case stops.Execed():
            # A client that has not asked for exec events would take `exec` for a register number.
            asked = b"exec-events+" in client.dialect.features
            return _event(client, b"exec", hexlify(stop.path)) if asked else b"reason:exec;"
        case stops.ThreadCreated():
            return b"create:;"
    return b""


def _event(client: Client, key: bytes, value: bytes) -> bytes:
    return b"%b:%b;" % (key, value) + (b"reason:%b;" % key if client.dialect.is_lldb else b"")


@cache
def _expediter(arch: Architecture) -> Callable[[bytearray], bytes]:
    """Make a function that formats the registers of a stop reply, mostly by slicing a regset."""
    number = arch.register_file.registers.index
    plain = [register for register in arch.expedited if not register.load]
    computed = [register for register in arch.expedited if register.load]
    template = b"".join(b"%x:%%b;" % number(register) for register in plain + computed)
    pick = itemgetter(*(slice(2 * r.offset, 2 * (r.offset + r.size)) for r in plain))
    if not computed:
        return lambda block: template % pick(hexlify(block))
    return lambda block: (
        template % (*pick(hexlify(block)), *(hexlify(r.read(block)) for r in computed))
    )


def _knows_layout(client: Client, thread: Thread, stop: stops.Stop) -> bool:
    """gdb rejects a whole stop reply whose registers are not the size that it has in mind.

    After an exec, it still has the old program's in mind. And it parses a notification on arrival,
    which for a new process may be before it has read the description. It resumes nothing till then.
    """
    if isinstance(stop, stops.Execed):
        return False
    return not client.target.policy.non_stop or thread.process in client.notifications.familiar


def _expedited(thread: Thread) -> bytes:
    arch = thread.process.arch
    try:
        return _expediter(arch)(thread.regset(*arch.pc.regset))
    except TargetError:  # it has been killed, which the next stop will say
        return b""
