"""A serial line. It has no notion of connecting, so it is offered anew whenever it is free."""

import os
import select
import stat
import termios
from contextlib import suppress

import trio

from stub.diagnostics import warn
from stub.server.transport import Channel, Connection, Endpoint, EndpointError, can_wait_on

_REOPEN_PAUSE_SECONDS = 0.25
_NOT_A_DEVICE = (
    "COMM comes before the program, and is [HOST]:PORT, unix:PATH, a serial device, or - for stdio."
)


class SerialEndpoint(Endpoint):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        # The line stays open between clients, as closing it drops the modem lines and unread input.
        self._line = _Line(device)
        self._free = trio.Event()
        self._free.set()

    async def _admit(self, channel: Channel) -> None:
        while not self.closed:
            self._free = trio.Event()
            fd = os.dup(self._line.fd)
            await Connection(fd, fd, f"using {self._device}", self._give_back).hand_over(channel)
            await self._free.wait()
            await self._wait_for_input()

    def _give_back(self) -> None:
        self._free.set()
        if self.closed:
            self._line.close()

    def _release(self) -> None:
        if self._free.is_set():
            self._line.close()

    async def _wait_for_input(self) -> None:
        """Wait for the next client's first byte, so that a dead line is not served in a loop."""
        while not self.closed:
            await trio.lowlevel.wait_readable(self._line.fd)
            if self.closed or not self._line.has_hung_up():
                return
            await self._reopen()

    async def _reopen(self) -> None:
        warn(f"{self._device} has hung up; waiting for it to come back")
        dead = self._line
        # While we hold a dead pty, its name cannot pass to somebody else's terminal.
        while self._line is dead or self._line.has_hung_up():
            await trio.sleep(_REOPEN_PAUSE_SECONDS)
            if self.closed:
                return
            with suppress(EndpointError):
                self._line, previous = _Line(self._device), self._line
                previous.close(restore=False)


class _Line:
    """An open device, in raw mode if it is a terminal. The speed stays as it was set."""

    def __init__(self, device: str) -> None:
        self.fd = _open_device(device)
        self._modes = termios.tcgetattr(self.fd) if os.isatty(self.fd) else None
        if self._modes:
            _, _, control, _, in_speed, out_speed, characters = termios.tcgetattr(self.fd)
            control &= ~(termios.CSIZE | termios.PARENB)
            control |= termios.CS8 | termios.CLOCAL | termios.CREAD
            characters[termios.VMIN], characters[termios.VTIME] = 1, 0
            raw = [0, 0, control, 0, in_speed, out_speed, characters]
            termios.tcsetattr(self.fd, termios.TCSANOW, raw)

    def has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLHUP)
        return bool(poller.poll(0))

    def close(self, restore: bool = True) -> None:
        if restore and self._modes:
            with suppress(termios.error):  # the line has hung up
                termios.tcsetattr(self.fd, termios.TCSANOW, self._modes)
        os.close(self.fd)


def _open_device(device: str) -> int:
    cause, cure = "Not a serial device", _NOT_A_DEVICE
    try:
        if stat.S_ISCHR(os.stat(device).st_mode):
            fd = os.open(device, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            if can_wait_on(fd):
                return fd
            os.close(fd)
    except OSError as error:
        cause = str(error.strerror)
        if isinstance(error, PermissionError):
            cure = "Join the group that owns the device (often dialout), or run as root."
    raise EndpointError(f"Could not open remote device '{device}': {cause}. {cure}")
