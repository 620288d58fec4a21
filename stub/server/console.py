"""Where the program's output and `dprintf` go: to gdb's console if asked, else to our stdout."""

import os
import tty
from contextlib import suppress

_READ_SIZE = 1 << 16


class Console:
    def __init__(self, forward: bool) -> None:
        self.read_fd: int | None = None
        self.program_fd: int | None = None
        self._pending = bytearray()
        if forward:
            # A terminal, so that the program's lines are not held back in its buffers.
            self.read_fd, self.program_fd = os.openpty()
            tty.setraw(self.program_fd)
            os.set_blocking(self.read_fd, False)

    def write(self, data: bytes) -> None:
        if self.read_fd is None:
            self.print_here(data)
        else:
            self._pending = bytearray(self.take() + data)

    def take(self) -> bytes:
        """The output that has gathered for the client."""
        if self.read_fd is None:
            return b""
        with suppress(BlockingIOError):
            while len(self._pending) < _READ_SIZE:
                self._pending += os.read(self.read_fd, _READ_SIZE)
        data, self._pending = bytes(self._pending), bytearray()
        return data

    @staticmethod
    def print_here(data: bytes) -> None:
        with suppress(OSError):  # nobody is reading
            while data:
                data = data[os.write(1, data) :]
