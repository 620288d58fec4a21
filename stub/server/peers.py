"""What the kernel knows about the other end of an accepted socket."""

import errno
import socket
import struct
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path

from stub.server.access import Host, parse_host

_NOT_OURS = (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EINVAL)
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_UID_COLUMN, _INODE_COLUMN = 7, 9
_OVERFLOW_UID = Path("/proc/sys/kernel/overflowuid")
_EVERY_UID = 2**32 - 1


def is_local(connection: socket.socket) -> bool:
    """Whether a TCP peer uses one of this machine's own addresses."""
    text, port, *zone = connection.getpeername()
    host = parse_host(text)
    if host.is_loopback:
        return True
    # Connecting a UDP socket sends nothing: it only has the kernel choose a route and a source.
    # IPv6 chooses the destination itself if that is ours. IPv4 may choose a sibling address,
    # so it is told the source, and finds no route unless that is ours.
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            if family == socket.AF_INET:
                probe.bind((str(host), 0))
                zone = []
            probe.connect((str(host), port, *zone))
        except OSError as error:
            return error.errno not in _NOT_OURS  # in doubt, the stricter rule applies
        return parse_host(probe.getsockname()[0]) == host


def local_user(connection: socket.socket) -> int | None:
    """The uid behind a peer on this machine, or None if that cannot be known."""
    if connection.family == socket.AF_UNIX:
        raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        uid: int | None = _CREDENTIALS.unpack(raw)[1]
    else:
        uid = _tcp_owner(connection)
    return None if uid is None or _is_unmapped(uid) else uid


def _tcp_owner(connection: socket.socket) -> int | None:
    names = (connection.getpeername(), connection.getsockname())
    ends = [(parse_host(name[0]), name[1]) for name in names]
    tables = [("tcp", ends)] if ends[0][0].version == 4 else []
    # An IPv6 socket can be the peer of an IPv4 connection too.
    tables.append(("tcp6", [(_as_ipv6(host), port) for host, port in ends]))
    # Read each table twice, because a reader can miss a row while other sockets come and go.
    for table, table_ends in tables * 2:
        uid = _find_owner(table, " ".join(_table_form(*end) for end in table_ends))
        if uid is not None:
            return uid
    return None


def _find_owner(table: str, ends: str) -> int | None:
    with suppress(OSError), open(f"/proc/net/{table}") as rows:
        for columns in (row.split() for row in rows if ends in row):
            # A socket that its owner has closed has no inode, and is listed as root's.
            if columns[_INODE_COLUMN] != "0":
                return int(columns[_UID_COLUMN])
    return None


def _as_ipv6(host: Host) -> Host:
    return host if host.version == 6 else IPv6Address(f"::ffff:{host}")


def _table_form(host: Host, port: int) -> str:
    words = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", host.packed))
    return f"{words}:{port:04X}"


def _is_unmapped(uid: int) -> bool:
    """All the users that a user namespace has no number for appear as one overflow uid."""
    try:
        mapped = sum(map(int, Path("/proc/self/uid_map").read_text().split()[2::3]))
        return mapped != _EVERY_UID and uid == int(_OVERFLOW_UID.read_text())
    except FileNotFoundError:  # a kernel without user namespaces
        return False
