"""Reading, writing, searching and checksumming memory."""

import zlib
from binascii import hexlify
from collections.abc import Iterator
from functools import lru_cache

from stub.rsp.client import Client
from stub.rsp.framing import PACKET_SIZE, escape, unescape
from stub.rsp.syntax import OK, BadPacket, fields, hex_bytes, number, numbers
from stub.targets.api.target import Process, refuse
from stub.targets.spans import holding, span

_BULK = PACKET_SIZE // 4
_CHUNK, _SHORT = 1 << 20, 40
_BITS_REVERSED = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


@lru_cache(maxsize=256)  # gdb reads the same few places after every step
def _usual_range(arguments: bytes) -> tuple[int, ...]:
    return tuple(numbers(arguments, 2))


def _read(client: Client, letter: bytes, arguments: bytes) -> bytes:
    """A reply may be short, and the client then asks for the rest."""
    address, length = _usual_range(arguments) if len(arguments) < _SHORT else numbers(arguments, 2)
    process = client.process()
    data = process.read_memory(address, min(length, PACKET_SIZE))
    if len(data) >= _BULK:
        # Never read ahead in a shared mapping: it may be a device's, which a read can disturb.
        following, region = span(address + len(data), length), holding(process.regions(), address)
        if region and not region.shared and following.stop <= region.end:
            client.likely_next = b"%b%x,%x" % (letter, following.start, length)
    return data


def read_hex(client: Client, arguments: bytes) -> bytes:
    return hexlify(_read(client, b"m", arguments))


def read_binary(client: Client, arguments: bytes) -> bytes:
    # lldb's probe, `x0,0`, does not get the `OK` that would select its form without the prefix.
    return b"b" + escape(_read(client, b"x", arguments))


def _write(client: Client, header: bytes, data: bytes) -> bytes:
    address, length = numbers(header, 2)
    if length != len(data):
        raise BadPacket(f"the packet promises {length} bytes and holds {len(data)}")
    if data:
        writing = client.process().writing or refuse(client.target, "write memory")
        writing.write_memory(address, data)
    return OK


def write_hex(client: Client, arguments: bytes) -> bytes:
    header, text = fields(arguments, b":", 2)
    return _write(client, header, hex_bytes(text))


def write_binary(client: Client, arguments: bytes) -> bytes:
    header, text = fields(arguments, b":", 2)
    return _write(client, header, unescape(text))


def _chunks(process: Process, address: int, length: int) -> Iterator[bytes]:
    end = address + length
    while address < end:
        chunk = process.read_memory(address, min(_CHUNK, end - address))
        address += len(chunk)
        yield chunk


def search(client: Client, arguments: bytes) -> bytes:
    start, length, text = fields(arguments, b";", 3)
    address, pattern = number(start), unescape(text)
    window = b""
    for chunk in _chunks(client.process(), address, number(length)):
        window += chunk
        if (index := window.find(pattern)) >= 0:
            return b"1,%x" % (address + index)
        passed = max(0, len(window) - len(pattern) + 1)
        address, window = address + passed, window[passed:]
    return b"0"


def crc(client: Client, arguments: bytes) -> bytes:
    """gdb's CRC is zlib's, with the bits of every byte and of the result in the other order."""
    value = 0
    for chunk in _chunks(client.process(), *numbers(arguments, 2)):
        value = zlib.crc32(chunk.translate(_BITS_REVERSED), value)
    return b"C%x" % int(f"{value ^ 0xFFFFFFFF:032b}"[::-1], 2)
