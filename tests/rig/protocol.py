"""A client that speaks the protocol itself, for what gdb never sends. It shares no code with it."""

import re
import select
import socket

from tests.rig.machine import TIMEOUT

GDB_18 = (
    "multiprocess+;swbreak+;hwbreak+;fork-events+;vfork-events+;exec-events+;vContSupported+;"
    "QThreadEvents+;QThreadOptions+;no-resumed+;xmlRegisters=i386;error-message+;binary-upload+"
)
_PACKET = re.compile(rb"([$%])([^#]*)#(..)", re.DOTALL)
_OUTPUT = re.compile(r"O((?:[0-9a-f]{2})+)")


class HungUp(AssertionError):
    pass


def packet(payload):
    return b"$%b#%02x" % (payload, sum(payload) % 256)


def escaped(data):
    return b"".join(bytes([0x7D, byte ^ 0x20] if byte in b"#$*}" else [byte]) for byte in data)


def unescaped(data):
    return re.sub(rb"}(.)", lambda found: bytes([found[1][0] ^ 0x20]), data, flags=re.DOTALL)


def expanded(payload):
    """Undo run-length encoding."""
    plain, rest = bytearray(), iter(payload)
    for byte in rest:
        if byte == ord("*"):
            count = next(rest)
            assert 32 <= count <= 126 and count not in b"#$"
            plain += plain[-1:] * (count - 29)
        else:
            plain.append(byte)
    return bytes(plain)


def crc(data):
    """The checksum of qCRC, one bit at a time."""
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte << 24
        for _ in range(8):
            value = (value << 1 ^ (0x04C11DB7 if value >> 31 else 0)) & 0xFFFFFFFF
    return value


def hexed(text):
    return str(text).encode().hex()


def stop_fields(reply):
    assert reply.startswith("T"), reply
    return dict(field.split(":", 1) for field in reply[3:].split(";") if field)


class RawClient:
    """Calling it sends a packet and returns the reply. Text stands for bytes, as Latin-1.

    The `O` packets that answer `qRcmd` are replies. All others are notices, and go to `console`.
    """

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.acknowledges = True
        self.marks = b""  # all that came between packets
        self.console = ""
        self._in_monitor_command = False
        self._buffer = b""
        self._arrived = {b"$": [], b"%": []}

    def close(self):
        self.socket.close()

    def send(self, payload):
        data = payload.encode("latin-1") if isinstance(payload, str) else payload
        self._in_monitor_command = data.startswith(b"qRcmd")
        self.socket.sendall(packet(data))

    def __call__(self, payload):
        self.send(payload)
        return self.reply()

    def reply(self):
        while True:
            reply = self._next(b"$")
            if self._in_monitor_command or not (output := _OUTPUT.fullmatch(reply)):
                return reply
            self.console += bytes.fromhex(output[1]).decode(errors="replace")

    def notification(self):
        return self._next(b"%")

    def has_news(self, seconds):
        """Whether a packet has begun to arrive, or does so within that time."""
        is_here = any(self._arrived.values()) or _PACKET.search(self._buffer)
        return bool(is_here or select.select([self.socket], [], [], seconds)[0])

    def _next(self, lead):
        while not self._arrived[lead]:
            while not (found := _PACKET.search(self._buffer)):
                data = self.socket.recv(1 << 20)
                if not data:
                    raise HungUp("the server hung up")
                self._buffer += data
            assert int(found[3], 16) == sum(found[2]) % 256
            self.marks += self._buffer[: found.start()]
            self._buffer = self._buffer[found.end() :]
            self._arrived[found[1]].append(expanded(found[2]).decode("latin-1"))
            if self.acknowledges and found[1] == b"$":
                self.socket.sendall(b"+")
        return self._arrived[lead].pop(0)

    def binary(self, payload):
        return unescaped(self(payload).encode("latin-1"))

    def memory(self, address, length):
        return bytes.fromhex(self(f"m{address:x},{length:x}"))

    def document(self, name, annex="", piece=0x1000):
        whole = b""
        while True:
            reply = self.binary(f"qXfer:{name}:read:{annex}:{len(whole):x},{piece:x}")
            assert reply[:1] in (b"m", b"l") and len(reply) <= piece + 1, reply
            whole += reply[1:]
            if reply.startswith(b"l"):
                return whole

    def run_to(self, address):
        assert self(f"Z0,{address:x},1") == "OK"
        stop = self("vCont;c")
        assert stop.startswith("T05"), stop
        assert self(f"z0,{address:x},1") == "OK"
        return stop_fields(stop)
