"""Binding TCP ports and Unix sockets."""

import errno
import os
import socket
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from stub.server.access import Access
from stub.server.address import TcpAddress
from stub.server.transport import EndpointError

_Place = tuple[socket.AddressFamily, tuple[Any, ...]]

# These errors mean that this machine lacks an address. It is skipped if the name has another.
_ABSENT = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_FREE_PORT_ATTEMPTS = 8
_MAX_SOCKET_PATH = 107
_TCP_CURES = {
    errno.EADDRINUSE: "Stop what listens on port {port} (`ss -ltnp` names it), or use another"
    " port; port 0 picks a free one.",
    errno.EACCES: "Port {port} needs privilege; use one above 1023.",
    errno.EADDRNOTAVAIL: "'{host}' is not an address of this machine. HOST is where to listen;"
    " to name the machine that runs gdb, use :{port} with --allow ADDR.",
    errno.EAFNOSUPPORT: "This kernel lacks that IP version; use :{port}.",
}


def listen_tcp(address: TcpAddress) -> list[socket.socket]:
    """Listen on every address that the host stands for, all on one port."""
    places, port = _resolve(address), address.port
    attempts = 1 if port else _FREE_PORT_ATTEMPTS
    while True:
        try:
            return _listen_on_all(places, address)
        except OSError as error:
            # The port picked for the first address can be taken on the second.
            attempts -= 1
            if error.errno != errno.EADDRINUSE or not attempts:
                cure = _TCP_CURES.get(error.errno or 0, "").format(host=address.host, port=port)
                raise _bind_error(error, cure) from None


def _resolve(address: TcpAddress) -> list[_Place]:
    # These two need no resolver, which a small container may lack.
    fixed: dict[str, list[_Place]] = {
        "": [(socket.AF_INET6, ("::", 0)), (socket.AF_INET, ("0.0.0.0", 0))],
        "localhost": [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_INET6, ("::1", 0))],
    }
    if places := fixed.get(address.host.lower()):
        return [place for place in places if address.family in (socket.AF_UNSPEC, place[0])]
    try:
        found = socket.getaddrinfo(os.fsencode(address.host), 0, address.family, socket.SOCK_STREAM)
    except OSError as error:
        raise EndpointError(
            f"{address.host}: cannot resolve name: {error.strerror}."
            f" Give an address of this machine, or use :{address.port}."
        ) from None
    return list(dict.fromkeys((family, name) for family, _, _, _, name in found))


def _listen_on_all(places: list[_Place], address: TcpAddress) -> list[socket.socket]:
    listeners: list[socket.socket] = []
    port = address.port
    # A lone [::] takes IPv4 as well, unless tcp6: was asked for.
    is_lone = len(places) == 1 and address.family == socket.AF_UNSPEC
    dual_stack = is_lone and socket.has_dualstack_ipv6()
    with ExitStack() as undo:
        for family, (host, _, *zone) in places:
            try:
                name, dual = (host, port, *zone), dual_stack and family == socket.AF_INET6
                listener = socket.create_server(name, family=family, dualstack_ipv6=dual)
            except OSError as error:
                if error.errno not in _ABSENT:
                    raise
                absent = error
                continue
            listeners.append(undo.enter_context(listener))
            port = listener.getsockname()[1]
        if not listeners:
            raise absent
        undo.pop_all()
    return listeners


def listen_unix(path: str, access: Access) -> tuple[socket.socket, Callable[[], None]]:
    """Return the listener, and a function that removes its file."""
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        raise EndpointError(
            f"Can't bind address: a socket's path has at most {_MAX_SOCKET_PATH} bytes."
            " Use a shorter or a relative one."
        )
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_stale_socket(path)
        _bind_privately(listener, path, access)
        listener.listen()
        return listener, _remover(os.path.abspath(path))
    except OSError as error:
        listener.close()
        if error.errno != errno.EADDRINUSE:
            cure = f"'{path}' must be in a directory that exists and that you can write to."
        elif _is_socket(path):
            cure = f"Another program listens on '{path}'; stop it, or use another path."
        else:
            cure = f"'{path}' exists and is not a socket; use another path."
        raise _bind_error(error, cure) from None


def _is_socket(path: str) -> bool:
    return os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode)


def _remove_stale_socket(path: str) -> None:
    if _is_socket(path):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)


def _bind_privately(listener: socket.socket, path: str, access: Access) -> None:
    # A file mode cannot list the users of --allow-user, so then only the peer's credentials decide.
    umask = os.umask(0o111 if access.guests or access.any_user else 0o177)
    try:
        listener.bind(path)
    finally:
        os.umask(umask)
    if access.sudo_user is not None:
        with suppress(OSError):  # only root can give a file away
            os.lchown(path, access.sudo_user, -1)


def _remover(path: str) -> Callable[[], None]:
    ours = os.lstat(path)

    def remove() -> None:
        with suppress(OSError):
            if os.path.samestat(ours, os.lstat(path)):
                os.unlink(path)

    return remove


def _bind_error(error: OSError, cure: str) -> EndpointError:
    return EndpointError(f"Can't bind address: {os.strerror(error.errno or 0)}. {cure}".rstrip())
