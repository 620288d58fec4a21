"""The COMM argument: where a client reaches trapline."""

import socket
from dataclasses import dataclass

_FAMILIES = {"tcp": socket.AF_UNSPEC, "tcp4": socket.AF_INET, "tcp6": socket.AF_INET6}
_FORMS = "use [HOST]:PORT, unix:PATH, a serial device, or - for stdio"
_MAX_PORT = 65535


@dataclass(frozen=True, slots=True)
class TcpAddress:
    host: str  # empty for a bare :PORT
    port: int
    family: socket.AddressFamily = socket.AF_UNSPEC


@dataclass(frozen=True, slots=True)
class UnixAddress:
    path: str


@dataclass(frozen=True, slots=True)
class SerialAddress:
    device: str


@dataclass(frozen=True, slots=True)
class StdioAddress:
    pass


Address = TcpAddress | UnixAddress | SerialAddress | StdioAddress


def parse_address(text: str) -> Address:
    """Raise ValueError, with the cause, if `text` is no form of COMM."""
    prefix, colon, rest = text.partition(":")
    prefix = prefix.lower()
    if text.lower() in ("-", "stdio"):
        return StdioAddress()
    if not text:
        raise ValueError(f"COMM is empty: {_FORMS}")
    if text.isdecimal():
        raise ValueError(f"'{text}' is not a COMM: for a TCP port write :{text}")
    # Device names can hold colons, as those in /dev/serial/by-path do.
    if not colon or text.startswith(("/", ".")):
        return SerialAddress(text)
    if prefix == "unix":
        if not rest:
            raise ValueError(f"'{text}' lacks the socket's path: write unix:PATH")
        return UnixAddress(rest)
    if prefix in ("udp", "udp4", "udp6"):
        raise ValueError(f"'{text}': UDP is not supported: {_FORMS}")
    if prefix in _FAMILIES:
        return _parse_tcp(rest, _FAMILIES[prefix])
    return _parse_tcp(text, socket.AF_UNSPEC)


def _parse_tcp(text: str, family: socket.AddressFamily) -> TcpAddress:
    host, _, port = (part.strip() for part in text.rpartition(":"))
    if not port or port.endswith("]"):
        raise ValueError(f"'{text}' lacks a port: write [HOST]:PORT, where port 0 picks a free one")
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    if "[" in host or "]" in host:
        raise ValueError(f"'{text}' has unmatched brackets: write an IPv6 address as [::1]:PORT")
    return TcpAddress(host, _parse_port(port), family)


def _parse_port(text: str) -> int:
    try:
        port = int(text) if text.isdecimal() else socket.getservbyname(text, "tcp")
    except (OSError, ValueError):
        raise ValueError(f"port '{text}' is neither a decimal number nor a service") from None
    if port > _MAX_PORT:
        raise ValueError(f"port {port} is out of range: use 0 to {_MAX_PORT}")
    return port
