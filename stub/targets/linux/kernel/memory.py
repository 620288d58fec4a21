"""A process's memory as it really is, with whatever trapline has put there."""

import os

from stub.targets import TargetError

_LARGEST_OFFSET = (1 << 63) - 1


class Memory:
    """/proc/PID/mem, which ignores page rights and works while threads run.

    If the kernel denies it, `denial` says why, and no address can be read or written.
    """

    def __init__(self, tid: int) -> None:
        self._descriptor, self.denial = -1, ""
        try:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR)
        except OSError as error:
            self.denial = f"cannot open /proc/{tid}/mem: {error.strerror}"

    def read(self, address: int, length: int) -> bytes:
        """Read up to the first unreadable byte, which may be the first."""
        if not 0 <= address <= _LARGEST_OFFSET - length:
            return b""
        try:
            return os.pread(self._descriptor, length, address)
        except OSError:
            return b""

    def write(self, address: int, data: bytes) -> None:
        try:
            written = os.pwrite(self._descriptor, data, address)
        except (OSError, OverflowError):
            written = 0
        if written < len(data):
            raise TargetError(f"cannot write memory at {address + written:#x}")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
