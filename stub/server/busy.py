"""Tells a client that another is being served, in a reply that its debugger will show."""

import socket
from binascii import hexlify

import trio

from stub.rsp.framing import Decoder, escape, frame

_LONGEST_TALK_SECONDS = 10
_READ_SIZE = 4096
_NOBODY = b"7fffffff"  # No process or thread can have this id.


async def turn_away(client: socket.socket, reason: str) -> None:
    """Answer until the client gives up, and do nothing that it asks. This may raise OSError."""
    decoder, replies = Decoder(), _replies(reason.encode(errors="replace"))
    with trio.move_on_after(_LONGEST_TALK_SECONDS):
        while data := await _receive(client):
            decoder.feed(data)
            for item in iter(decoder.next, None):
                if isinstance(item, bytes):
                    decoder.drop_repeats(item)
                    client.sendall(b"+" + frame(replies.get(item, b"")))


async def _receive(client: socket.socket) -> bytes:
    await trio.lowlevel.wait_readable(client)
    return client.recv(_READ_SIZE)


def _replies(reason: bytes) -> dict[bytes, bytes]:
    return {
        # gdb quotes any reply to this in an error, and hangs up.
        b"vMustReplyEmpty": escape(reason),
        # While it connects, lldb shows no text of ours but the reason why a thread has stopped.
        b"qC": b"QC" + _NOBODY,
        b"qfThreadInfo": b"m" + _NOBODY,
        b"?": b"T00thread:%b;reason:exception;description:%b;" % (_NOBODY, hexlify(reason)),
    }
