"""Accepts connections on listening sockets, and checks each one before it is served."""

import os
import re
import select
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import trio

from stub.diagnostics import event_loop_log, warn
from stub.server import peers
from stub.server.access import Access, host_refusal, parse_host, user_refusal
from stub.server.busy import turn_away
from stub.server.transport import Channel, Connection, Endpoint, cancel_when_readable

MAX_SILENT = 64
MAX_QUEUED = 16
MAX_WARNINGS = 50
# A client may come just before the last one leaves. gdb sends its greeting again after 2 s.
GRACE_SECONDS = 1.0

_OPENING_BYTES = 512
_BEFORE_FIRST_PACKET = b"+-\x03"  # acks, and the interrupt of `set remote interrupt-on-connect`
# A web page can choose its HTTP method, and `+$qC#b4` is a legal one.
_HTTP_METHOD = re.compile(rb"[-\w!#$%&'*+.^`|~]*")
_ACCEPT_PAUSE_SECONDS = 0.05
_TCP_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # A dead link is noticed after 30 s, whether it is idle or a reply is on its way.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000),
)


def opens_like_protocol(opening: bytes) -> bool | None:
    """Whether a connection's first bytes look like a packet, or None if it is too early to say."""
    packet = opening.lstrip(_BEFORE_FIRST_PACKET)
    if not packet and len(opening) < _OPENING_BYTES:
        return None
    after_method = _HTTP_METHOD.sub(b"", opening, count=1)
    endless_method = len(opening) - len(after_method) >= _OPENING_BYTES - 1
    return packet.startswith(b"$") and not (after_method.startswith(b" /") or endless_method)


class SocketEndpoint(Endpoint):
    def __init__(
        self,
        listeners: list[socket.socket],
        access: Access,
        status: str,
        before_close: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(status)
        self._listeners = listeners
        self._access = access
        self._before_close = before_close
        self._silent: list[trio.CancelScope] = []
        self._queued: list[trio.CancelScope] = []
        self._served: Connection | None = None
        self._warnings: set[str] = set()

    def _release(self) -> None:
        self._before_close()
        for listener in self._listeners:
            listener.close()

    async def _admit(self, channel: Channel) -> None:
        async with trio.open_nursery() as nursery:
            for listener in self._listeners:
                listener.setblocking(False)
                nursery.start_soon(self._accept, listener, nursery, channel)

    async def _accept(self, listener: socket.socket, tasks: trio.Nursery, channel: Channel) -> None:
        while not self.closed:
            await trio.lowlevel.wait_readable(listener)
            try:
                client, _ = listener.accept()
            except OSError as error:  # the peer gave up, or descriptors ran out
                event_loop_log.debug("accept failed: %s", error)
                await trio.sleep(_ACCEPT_PAUSE_SECONDS)
            else:
                tasks.start_soon(self._vet, client, channel)

    async def _vet(self, client: socket.socket, channel: Channel) -> None:
        # An OSError here ends this one connection: most often its peer has reset it.
        with client, suppress(OSError):
            client.setblocking(False)
            if self._may_connect(client) and await self._speaks_protocol(client):
                await self._offer(client, channel)

    def _may_connect(self, client: socket.socket) -> bool:
        if client.family != socket.AF_UNIX and not peers.is_local(client):
            peer, reached = parse_host(client.getpeername()[0]), parse_host(client.getsockname()[0])
            if self._access.admits_host(peer, reached):
                return True
            self._warn_once(host_refusal(peer))
            return False
        uid = peers.local_user(client)
        if self._access.admits_user(uid):
            return True
        # A health check that has come and gone has no owner any more, and needs no warning.
        if uid is not None or not _has_hung_up(client):
            self._warn_once(user_refusal(uid))
        return False

    async def _speaks_protocol(self, client: socket.socket) -> bool:
        verdict = None
        # Edge-triggered, because bytes that were only peeked at leave a socket readable.
        events = select.EPOLLIN | select.EPOLLET
        with _waiting_among(self._silent, MAX_SILENT), _watch(client, events) as arrivals:
            while verdict is None:
                await trio.lowlevel.wait_readable(arrivals.fileno())
                if arrivals.poll(0):
                    hung_up = _has_hung_up(client)
                    verdict = opens_like_protocol(client.recv(_OPENING_BYTES, socket.MSG_PEEK))
                    if hung_up:
                        break
        if verdict is False:
            self._warn_once(f"dropped a connection {_source(client)}: not gdb's remote protocol")
        return bool(verdict)

    async def _offer(self, client: socket.socket, channel: Channel) -> None:
        origin = _source(client)
        if client.family != socket.AF_UNIX:
            origin += f", port {client.getpeername()[1]}"
            for option in _TCP_OPTIONS:
                client.setsockopt(*option)
        with _waiting_among(self._queued, MAX_QUEUED) as waiting, _watch(client, 0) as departure:
            async with trio.open_nursery() as nursery:
                # With nobody ahead of it, even a client that has finished sending is served.
                if not channel.statistics().tasks_waiting_receive:
                    nursery.start_soon(cancel_when_readable, departure.fileno(), waiting)
                with suppress(OSError):  # The nursery would wrap it in a group.
                    await self._hand_over_or_turn_away(client, origin, channel)
                waiting.cancel()

    async def _hand_over_or_turn_away(
        self, client: socket.socket, origin: str, channel: Channel
    ) -> None:
        while True:
            with trio.move_on_after(GRACE_SECONDS):
                fd = os.dup(client.fileno())
                await (connection := Connection(fd, fd, origin)).hand_over(channel)
                self._served = connection
                return
            # However long it takes to clean up after a client, one that has left keeps nobody out.
            if (rival := self._served) and not (rival.closed or _has_hung_up(rival.read_fd)):
                self._warn_once(f"turned away a client {_source(client)}: another is being served")
                await turn_away(client, f"trapline is already serving a client {rival.origin}")
                return

    def _warn_once(self, message: str) -> None:
        event_loop_log.debug("%s", message)
        if message not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.add(message)
            warn(message)
            if len(self._warnings) == MAX_WARNINGS:
                warn("further refusals are shown only under --debug=event-loop")


@contextmanager
def _waiting_among(waits: list[trio.CancelScope], limit: int) -> Iterator[trio.CancelScope]:
    """Limit how many connections may wait. When there are too many, the oldest is cancelled."""
    with trio.CancelScope() as wait:
        waits.append(wait)
        for old in waits[:-limit]:
            old.cancel()
        try:
            yield wait
        finally:
            waits.remove(wait)


@contextmanager
def _watch(client: socket.socket | int, events: int) -> Iterator[select.epoll]:
    """A descriptor that turns readable on `events`, or when the peer hangs up."""
    with select.epoll() as watch:
        watch.register(client, events | select.EPOLLRDHUP)
        yield watch


def _has_hung_up(client: socket.socket | int) -> bool:
    with _watch(client, 0) as departure:
        return bool(departure.poll(0))


def _source(client: socket.socket) -> str:
    if client.family == socket.AF_UNIX:
        return f"using {client.getsockname()}"
    return f"from host {parse_host(client.getpeername()[0])}"
