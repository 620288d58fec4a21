"""The one client at the other end of standard input and output."""

import os
import stat
from contextlib import suppress

import trio

from stub.diagnostics import warn
from stub.server.transport import Channel, Connection, Endpoint, EndpointError, can_wait_on

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_CHUNK_BYTES = 65536


class StdioEndpoint(Endpoint):
    """Takes the two streams over. Programs then read /dev/null and write to standard error."""

    is_stdio = True

    def __init__(self) -> None:
        super().__init__()
        try:
            for fd in (_STDIN, _STDOUT, _STDERR):
                os.fstat(fd)
        except OSError:
            raise EndpointError(
                "Can't use stdio: a standard stream is closed."
                " Start trapline from gdb, with `target remote | trapline - PROG`."
            ) from None
        self._made_non_blocking: list[int] = []
        # No event loop can wait on a file, so input from one is copied: this is (file, pipe).
        self._feed: tuple[int, int] | None = None
        if can_wait_on(_STDIN):
            read_fd = self._take(_STDIN, os.O_RDONLY)
        else:
            read_fd, pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._feed = os.dup(_STDIN), pipe
        write_fd = self._take(_STDOUT, os.O_WRONLY)
        self._redirect_standard_streams()
        connection = Connection(read_fd, write_fd, "using stdio", self._restore_blocking)
        self._unclaimed: Connection | None = connection

    def _take(self, stream: int, mode: int) -> int:
        """Copy a stream for our own use, without making it non-blocking for anyone else."""
        if not can_wait_on(stream):
            return os.dup(stream)
        # Opening it anew gives flags of our own. That cannot be done with a socket, or with
        # another user's pipe, and would give another terminal for a pty's master side.
        if stat.S_ISFIFO(os.fstat(stream).st_mode) or _is_named_terminal(stream):
            with suppress(OSError):
                return os.open(f"/proc/self/fd/{stream}", mode | os.O_NONBLOCK | os.O_NOCTTY)
        fd = os.dup(stream)
        if os.get_blocking(fd):
            self._made_non_blocking.append(fd)
            os.set_blocking(fd, False)
        return fd

    def _redirect_standard_streams(self) -> None:
        with open(os.devnull, "r+b") as null:
            if any(os.path.sameopenfile(fd, _STDERR) for fd in self._made_non_blocking):
                warn("standard error is the connection too, so output to it is discarded")
                os.dup2(null.fileno(), _STDERR)
            os.dup2(null.fileno(), _STDIN)
        os.dup2(_STDERR, _STDOUT)

    def _restore_blocking(self) -> None:
        for fd in self._made_non_blocking:
            os.set_blocking(fd, True)

    async def admit(self, channel: Channel) -> None:
        async with trio.open_nursery() as nursery:
            if self._feed:  # the client needs its input even after `close`
                nursery.start_soon(_copy, *self._feed)
            await super().admit(channel)

    async def _admit(self, channel: Channel) -> None:
        connection, self._unclaimed = self._unclaimed, None
        if connection:
            await connection.hand_over(channel)

    def _release(self) -> None:
        if self._unclaimed:
            self._unclaimed.close()


def _is_named_terminal(fd: int) -> bool:
    with suppress(OSError):
        return os.path.basename(os.ttyname(fd)) != "ptmx"
    return False


async def _copy(file: int, pipe: int) -> None:
    async with trio.lowlevel.FdStream(pipe) as stream:
        with suppress(OSError, trio.BrokenResourceError), open(file, "rb", buffering=0) as source:
            while chunk := source.read(_CHUNK_BYTES):
                await stream.send_all(chunk)
