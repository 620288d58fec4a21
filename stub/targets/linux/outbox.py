"""The signals that a thread is to get when it next runs.

ptrace can hand over one signal, and only at a stop for a signal: that is what `directly` says.
For the others we send stand-ins, and put the originals back when those arrive.
"""

from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.linux import libc, procfs, ptrace, siginfo


class Signal(NamedTuple):
    number: int
    info: bytes | None


class Outbox(list[Signal]):
    """A list, so that asking whether it is empty, as every start does, calls no Python code."""

    def __init__(self) -> None:
        self._resent: list[Signal] = []

    def is_owing(self) -> bool:
        """Whether a signal waits here, or its stand-in is on the way."""
        return bool(self or self._resent)

    def needs_stand_ins(self, directly: bool) -> bool:
        return bool(self._resent) or len(self) > directly

    def first_has_handler(self, tid: int) -> bool:
        fields = procfs.status(tid)
        caught = int(fields[b"SigCgt"], 16) & ~int(fields[b"SigBlk"], 16)
        return bool(caught & siginfo.bit(self[0].number))

    def take(self, tid: int, directly: bool) -> int:
        """Empty it. Return the one signal, if any, for ptrace to hand over."""
        direct = self.pop(0) if directly else Signal(0, None)
        if direct.info:
            ptrace.set_siginfo(tid, direct.info)
        self._send_stand_ins(tid)
        return direct.number

    def resend_all(self, tid: int) -> list[Signal]:
        """Empty it. Return the signals for which stand-ins are now queued."""
        self._send_stand_ins(tid)
        resent, self._resent = self._resent, []
        return resent

    def reclaim(self, number: int, info: bytes) -> bool:
        """If this signal is a stand-in, put the original back."""
        for signal in self._resent:
            if signal.number == number and siginfo.is_from_us(info):
                self._resent.remove(signal)
                self.insert(0, signal)
                return True
        return False

    def _send_stand_ins(self, tid: int) -> None:
        while self:
            signal = self.pop(0)
            try:
                libc.syscall("tkill", tid, signal.number)
            except OSError as error:
                message = f"cannot send signal {signal.number} to thread {tid}: {error.strerror}"
                raise TargetError(message) from None
            self._resent.append(signal)
