"""Selecting a trace frame, and the packets that then read it in place of the process."""

from binascii import hexlify
from collections.abc import Callable, Iterator
from mmap import PROT_EXEC, PROT_WRITE

from stub.rsp.client import Client, SelectedFrame
from stub.rsp.framing import PACKET_SIZE, escape
from stub.rsp.registers import known_registers
from stub.rsp.syntax import BadPacket, fields, number, numbers, shown
from stub.targets.tracing.frames import Frame, Kind

_NO_FRAME = (b"-1", b"ffffffff")


def select(client: Client, arguments: bytes) -> bytes:
    """A search that fails leaves the selection as it was, which is what gdb assumes."""
    experiment, current = client.tracing.experiment, client.trace.frame
    if arguments.lower() in _NO_FRAME:
        client.trace.frame = None
        return b"OK"
    how, is_search, rest = arguments.partition(b":")
    first = (current.number + 1 if current else 0) if is_search else number(how)
    matches = _criterion(how, rest) if is_search else lambda _: True
    for index, frame in enumerate(experiment.buffer.frames(first), first):
        if experiment.arch and matches(frame):
            client.trace.frame = SelectedFrame(index, frame, experiment.arch)
            return b"F%xT%x" % (index, frame.tracepoint)
    return b"F-1"


def _criterion(how: bytes, text: bytes) -> Callable[[Frame], bool]:
    if how == b"tdp":
        which = number(text)
        return lambda frame: frame.tracepoint == which
    if how not in (b"pc", b"range", b"outside"):
        raise BadPacket(f"cannot search for a frame by {shown(how)}")
    low, high = map(number, [text, text] if how == b"pc" else fields(text, b":", 2))
    return lambda frame: (low <= frame.pc <= high) != (how == b"outside")


def _selected(client: Client) -> SelectedFrame:
    if client.trace.frame is None:
        raise BadPacket("no trace frame is selected")
    return client.trace.frame


def _registers(client: Client) -> list[bytes]:
    _, frame, arch = _selected(client)
    pairs = zip(arch.register_file.registers, frame.registers(arch), strict=True)
    return [hexlify(value) if value else b"xx" * register.size for register, value in pairs]


def read_registers(client: Client, _: bytes) -> bytes:
    return b"".join(_registers(client)[: len(known_registers(client, _selected(client).arch))])


def read_register(client: Client, arguments: bytes) -> bytes:
    values, index = _registers(client), number(arguments)
    if index >= len(values):
        raise BadPacket(f"there is no register {index}")
    return values[index]


def _read(client: Client, arguments: bytes) -> bytes:
    address, length = numbers(arguments, 2)
    length = min(length, PACKET_SIZE)
    if (data := _selected(client).frame.memory(address, length)) or not length:
        return data
    for constant in _constant_ranges(client):
        if address in constant:
            return client.process().read_memory(address, min(length, constant.stop - address))
    raise BadPacket(f"the memory at {address:#x} was not collected")


def _constant_ranges(client: Client) -> Iterator[range]:
    """Add mapped code to gdb's ranges, which are not relocated. aarch64 needs it to unwind."""
    yield from client.tracing.experiment.read_only
    for region in client.process().regions():
        is_code = region.protection & (PROT_EXEC | PROT_WRITE) == PROT_EXEC
        if is_code and region.path.startswith(b"/") and not region.shared:
            yield range(region.start, region.end)


def read_hex(client: Client, arguments: bytes) -> bytes:
    return hexlify(_read(client, arguments))


def read_binary(client: Client, arguments: bytes) -> bytes:
    return b"b" + escape(_read(client, arguments))


def refuse_change(client: Client, _: bytes) -> bytes:
    raise BadPacket("a trace frame cannot be changed: use 'tfind none' first")


def read_variable(client: Client, arguments: bytes) -> bytes:
    which, selected = number(arguments), client.trace.frame
    value = selected.frame.variable(which) if selected else client.tracing.experiment.value(which)
    return b"U" if value is None else b"V%x" % value


def contents(client: Client, _: bytes) -> bytes:
    """The document that tells gdb what the selected frame holds."""
    frame = client.trace.frame.frame if client.trace.frame else Frame(0, 0, ())
    memory = b'<memory start="%#x" length="%#x"/>'
    rows = [memory % (block.place, len(block.data)) for block in frame.of_kind(Kind.MEMORY)]
    rows += [b'<tvar id="%d"/>' % block.place for block in frame.of_kind(Kind.VARIABLE)]
    return b"<traceframe-info>%b</traceframe-info>" % b"".join(rows)
