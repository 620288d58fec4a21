"""The frames in the form of gdb's trace files: for `tsave`, and for `tsave -r` to write here."""

import os
import struct
from binascii import hexlify
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

from stub.rsp.client import Client, Download
from stub.rsp.description import describe
from stub.rsp.framing import PACKET_SIZE
from stub.rsp.registers import known_registers
from stub.rsp.syntax import OK, BadPacket, hex_string, numbers
from stub.rsp.tracing.definitions import tracepoint_lines, variable_lines
from stub.rsp.tracing.runs import status_line
from stub.targets.arch import Architecture
from stub.targets.tracing.frames import Block, Frame, Kind

_LONGEST_BLOCK = 0xFFFF
_END = bytes(4)


def _register_block_size(client: Client, arch: Architecture) -> int:
    return sum(register.size for register in known_registers(client, arch))


def _frames(client: Client) -> Iterator[bytes]:
    experiment = client.tracing.experiment
    size = _register_block_size(client, experiment.arch) if experiment.arch else 0
    return (_encode(frame, size) for frame in experiment.buffer.frames())


def _encode(frame: Frame, register_block_size: int) -> bytes:
    body = b"".join(_encode_block(block, register_block_size) for block in frame.blocks)
    return struct.pack("=HI", frame.tracepoint & 0xFFFF, len(body)) + body


def _encode_block(block: Block, register_block_size: int) -> bytes:
    kind, place, data = block
    if kind == Kind.REGISTERS:  # the format has no way to leave some out
        return b"R" + data[:register_block_size].ljust(register_block_size, b"\0")
    if kind == Kind.VARIABLE:
        return struct.pack("=cI", b"V", place & 0xFFFF) + data
    pieces = ((i, data[i : i + _LONGEST_BLOCK]) for i in range(0, len(data), _LONGEST_BLOCK))
    return b"".join(struct.pack("=cQH", b"M", place + i, len(part)) + part for i, part in pieces)


def read_buffer(client: Client, arguments: bytes) -> bytes:
    offset, length = numbers(arguments, 2)
    if not (offset and client.trace.download and client.trace.download.offset <= offset):
        client.trace.download = Download(_frames(client))
    return hexlify(client.trace.download.read(offset, min(length, PACKET_SIZE // 2))) or b"l"


def _header(client: Client) -> bytes:
    experiment = client.tracing.experiment
    arch = experiment.arch or client.process().arch
    description = describe(arch, client.reads_description_of(arch))
    lines = [
        b"\x7fTRACE0",
        b"R %x" % _register_block_size(client, arch),
        *(b"tdesc " + line for line in description.splitlines()),
        b"status " + status_line(experiment),
        *(b"tsv " + line for line in variable_lines(experiment)),
        *(b"tp " + line for line in tracepoint_lines(experiment)),
    ]
    return b"\n".join(lines) + b"\n\n"


def save(client: Client, arguments: bytes) -> bytes:
    path, header, offset = hex_string(arguments), _header(client), 0
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        with closing(client.target.files(0).open(path, flags, 0o600)) as file:
            for piece in chain([header], _frames(client), [_END]):
                while piece:
                    written = file.write(offset, piece)
                    offset, piece = offset + written, piece[written:]
    except OSError as error:
        raise BadPacket(f"cannot write {os.fsdecode(path)}: {error.strerror}") from None
    return OK
