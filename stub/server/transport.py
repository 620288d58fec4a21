"""What all transports have in common: an endpoint, which yields connections."""

import os
import select
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import trio

from stub.diagnostics import say


class EndpointError(Exception):
    """COMM cannot be opened. The message gives the cause and the cure."""


@dataclass(eq=False)
class Connection:
    """The non-blocking descriptors of one client, from which nothing has been read yet."""

    read_fd: int
    write_fd: int
    origin: str
    before_close: Callable[[], None] | None = None
    closed: bool = False

    def announce(self) -> None:
        say(f"Remote debugging {self.origin}")

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if self.before_close:
                self.before_close()
            for fd in {self.read_fd, self.write_fd}:
                os.close(fd)

    async def hand_over(self, channel: "Channel") -> None:
        """Send this to a receiver, which must then close it. Close it here if nobody takes it."""
        with ExitStack() as unless_taken, suppress(trio.BrokenResourceError):
            unless_taken.callback(self.close)
            await channel.send(self)
            unless_taken.pop_all()


Channel = trio.MemorySendChannel[Connection]


async def cancel_when_readable(fd: int, scope: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(fd)
    scope.cancel()


def can_wait_on(fd: int) -> bool:
    """False for files and devices such as /dev/null, which epoll refuses."""
    with select.epoll() as poller:
        try:
            poller.register(fd)
        except PermissionError:
            return False
    return True


class Endpoint(ABC):
    is_stdio = False

    def __init__(self, status: str = "") -> None:
        self.closed = False
        self._status = status
        self._admitting = trio.CancelScope()

    def announce(self) -> None:
        """Tell launchers that a client can connect. Only socket endpoints print such a line."""
        if self._status:
            say(self._status)

    async def admit(self, channel: Channel) -> None:
        """Send each client that may debug to `channel`, until cancelled. Call this once."""
        with self._admitting:
            await trio.lowlevel.checkpoint()
            await self._admit(channel)
        await trio.sleep_forever()

    def close(self) -> None:
        """Take no more clients, even if `admit` is running. The current one carries on."""
        if not self.closed:
            self.closed = True
            self._admitting.cancel()
            self._release()

    @abstractmethod
    async def _admit(self, channel: Channel) -> None: ...

    @abstractmethod
    def _release(self) -> None: ...
