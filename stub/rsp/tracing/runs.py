"""Setting up, starting and stopping a run, and its status."""

from binascii import hexlify

from stub.rsp.client import Client
from stub.rsp.syntax import OK, UNSUPPORTED, BadPacket, fields, flag, hex_bytes, number, numbers
from stub.targets.tracing import Cause, Ending
from stub.targets.tracing.buffer import DEFAULT_SIZE
from stub.targets.tracing.experiment import Experiment

FEATURES = (
    b"ConditionalTracepoints+", b"TraceStateVariables+", b"TracepointSource+",
    b"DisconnectedTracing+", b"FastTracepoints+", b"InstallInTrace+",
    b"EnableDisableTracepoints+", b"QTBuffer:size+", b"tracenz+",
)  # fmt: skip
_NOTES = (b"user", b"notes", b"tstop")
_CAUSES = {
    Cause.NOT_RUN: b"tnotrun",
    Cause.REQUEST: b"tstop",
    Cause.FULL: b"tfull",
    Cause.DISCONNECTED: b"tdisconnected",
    Cause.PASS_COUNT: b"tpasscount",
    Cause.ERROR: b"terror",
}


def clear(client: Client, _: bytes) -> bytes:
    client.tracing.experiment.clear()
    client.trace.frame = None
    return OK


def start(client: Client, _: bytes) -> bytes:
    if client.tracing.experiment.running:
        raise BadPacket("a trace is running already")
    client.tracing.start(client.process().pid)
    return OK


def stop(client: Client, _: bytes) -> bytes:
    client.tracing.experiment.stop(Ending(Cause.REQUEST))
    return OK


def set_read_only(client: Client, arguments: bytes) -> bytes:
    ranges = [range(*numbers(pair, 2)) for pair in arguments.split(b":") if pair]
    client.tracing.experiment.read_only = ranges
    return OK


def set_disconnected(client: Client, arguments: bytes) -> bytes:
    client.tracing.experiment.outlasts_client = flag(arguments)
    return OK


def set_buffer(client: Client, arguments: bytes) -> bytes:
    buffer, (name, value) = client.tracing.experiment.buffer, fields(arguments, b":", 2)
    if name == b"circular":
        buffer.circular = flag(value)
    elif name == b"size":
        buffer.resize(DEFAULT_SIZE if value == b"-1" else number(value))
    else:
        return UNSUPPORTED
    return OK


def set_notes(client: Client, arguments: bytes) -> bytes:
    for name, text in (fields(item, b":", 2) for item in arguments.split(b";") if item):
        if name in _NOTES:
            client.tracing.experiment.notes[name] = hex_bytes(text)
    return OK


def status(client: Client, _: bytes) -> bytes:
    return b"T" + status_line(client.tracing.experiment)


def status_line(experiment: Experiment) -> bytes:
    buffer, ending = experiment.buffer, experiment.ending
    user, notes, stop_note = (hexlify(experiment.notes.get(name, b"")) for name in _NOTES)
    texts = {Cause.REQUEST: b":" + stop_note, Cause.ERROR: b":" + hexlify(ending.error.encode())}
    figures = {
        _CAUSES[ending.cause] + texts.get(ending.cause, b""): ending.tracepoint,
        b"tframes": len(buffer),
        b"tcreated": buffer.created,
        b"tfree": buffer.free,
        b"tsize": buffer.size,
        b"circular": buffer.circular,
        b"disconn": experiment.outlasts_client,
        b"starttime": experiment.start_time,
        b"stoptime": experiment.stop_time,
    }
    listed = b";".join(b"%b:%x" % figure for figure in figures.items())
    return b"%d;%b;username:%b;notes:%b" % (experiment.running, listed, user, notes)
