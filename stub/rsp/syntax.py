"""The fields that packets are made of."""

import re
from binascii import unhexlify

from stub.targets.api.requests import ALL, ANY, ThreadId

OK = b"OK"
UNSUPPORTED = b""

_NUMBER = re.compile(rb"[0-9a-fA-F]{1,32}")


class BadPacket(Exception):
    """The client gets an error reply, and the debugging goes on."""


def shown(text: bytes) -> str:
    return repr(text[:40])[1:]


def number(text: bytes) -> int:
    if not _NUMBER.fullmatch(text) or (value := int(text, 16)) >> 64:
        raise BadPacket(f"{shown(text)} is not a hexadecimal number of up to 64 bits")
    return value


def fields(text: bytes, separator: bytes, count: int) -> list[bytes]:
    """Split the text into exactly `count` fields. The last keeps any further separators."""
    parts = text.split(separator, count - 1)
    if len(parts) != count:
        raise BadPacket(f"expected {count} fields separated by {shown(separator)}")
    return parts


def numbers(text: bytes, count: int) -> list[int]:
    return [number(part) for part in fields(text, b",", count)]


def number_list(text: bytes) -> list[int]:
    return [number(part) for part in text.split(b";") if part]


def flag(text: bytes) -> bool:
    if text not in (b"0", b"1"):
        raise BadPacket(f"expected 0 or 1, not {shown(text)}")
    return text == b"1"


def hex_bytes(text: bytes) -> bytes:
    try:
        return unhexlify(text)
    except ValueError:
        raise BadPacket(f"{shown(text)} is not a whole number of hexadecimal bytes") from None


def hex_string(text: bytes) -> bytes:
    """Decode text that will be passed to the kernel, such as a path."""
    value = hex_bytes(text)
    if b"\0" in value:
        raise BadPacket("a name or argument cannot hold a NUL byte")
    return value


def process_id(text: bytes) -> int:
    value = number(text)
    if value >> 31:
        raise BadPacket(f"{shown(text)} is too large for a process or thread id")
    return value


def thread_id(text: bytes) -> ThreadId:
    if not text.startswith(b"p"):
        return ThreadId(ANY, _id_part(text))
    pid, dot, tid = text[1:].partition(b".")
    return ThreadId(_id_part(pid), _id_part(tid) if dot else ALL)


def _id_part(text: bytes) -> int:
    return ALL if text == b"-1" else process_id(text)
