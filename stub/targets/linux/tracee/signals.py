"""A thread's signals: the one that it stopped for, those that it is owed, and its mask.

ptrace can hand over only one signal, and only at a signal-delivery-stop. For any other we send a
stand-in with `tkill`, and put the original siginfo back when the stand-in arrives.
"""

from itertools import count
from operator import attrgetter
from signal import SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.linux.kernel import libc, procfs, ptrace, siginfo
from stub.targets.linux.tracee.state import Plan
from stub.targets.linux.tracee.triggers import Triggers

STOP_SIGNALS = (SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU)
_SERIALS, _SERIAL = count(), attrgetter("serial")


class Signal(NamedTuple):
    number: int
    info: bytes | None
    # Signals of one number must arrive in this order, whatever order their stand-ins are in.
    serial: int = 0


class Signals:
    def __init__(self, tid: int) -> None:
        self._tid = tid
        # The siginfo of the signal that the thread has stopped for.
        self.received: bytes | None = None
        # What the thread is to get when it next runs.
        self.owed: list[Signal] = []
        self._stand_ins: list[Signal] = []
        self.latest_taken = 0
        self.in_group_stop = False
        # The mask during the latest run, or None if the thread may have changed it unseen.
        self.known_mask: int | None = 0
        self.earlier_mask = 0
        self._mask_to_restore: int | None = None

    def receive(self) -> bytes:
        """Fetch the siginfo at a signal-delivery-stop."""
        self.received = ptrace.get_siginfo(self._tid)
        return self.received

    def replace_received(self, info: bytes | None) -> None:
        self.received = info

    def has_received(self, number: int) -> bool:
        return self.received is not None and siginfo.number_of(self.received) == number

    def deliver(self, number: int, info: bytes | None = None) -> None:
        """Hand the thread a signal when it next runs, with the siginfo that it came with."""
        if info is None and self.has_received(number):
            info = self.received
        self.owed.append(Signal(number, info, next(_SERIALS)))

    def is_owed_any(self) -> bool:
        return bool(self.owed or self._stand_ins)

    def is_owed_fault(self) -> bool:
        return any(signal.number in siginfo.FAULTS for signal in self.owed)

    def needs_stand_ins(self, at_signal_stop: bool) -> bool:
        return bool(self._stand_ins) or len(self.owed) > (1 if at_signal_stop else 0)

    def first_has_handler(self) -> bool:
        return self.has_handler(self.owed[0].number)

    def has_handler(self, number: int) -> bool:
        fields = procfs.status(self._tid)
        caught = int(fields[b"SigCgt"], 16) & ~int(fields[b"SigBlk"], 16)
        return bool(caught & siginfo.bit(number))

    def take(self, at_signal_stop: bool) -> int:
        """Send what is owed, as far as there is room. Return what ptrace is to hand over, or 0."""
        direct = self.owed.pop(0) if at_signal_stop and self.owed else Signal(0, None)
        if self._stand_ins and direct.number:
            self._stand_ins.append(direct)
            direct = self._take_oldest(direct.number)
        self.latest_taken = direct.number
        if direct.info:
            ptrace.set_siginfo(self._tid, direct.info)
        while self.owed and self._send_stand_in(self.owed[0]):
            self._stand_ins.append(self.owed.pop(0))
        return direct.number

    def take_as_stand_ins(self) -> list[Signal]:
        """Send all that is owed as stand-ins. Return the originals, which the caller now owns."""
        self.take(at_signal_stop=False)
        originals, self._stand_ins = sorted(self._stand_ins, key=_SERIAL), []
        return originals

    def reclaim(self, info: bytes) -> bool:
        """If this signal is a stand-in, owe the original in its place."""
        number = siginfo.number_of(info)
        if not (any(s.number == number for s in self._stand_ins) and siginfo.is_from_us(info)):
            return False
        self.owed.insert(0, self._take_oldest(number))
        return True

    def _take_oldest(self, number: int) -> Signal:
        oldest = min((each for each in self._stand_ins if each.number == number), key=_SERIAL)
        self._stand_ins.remove(oldest)
        return oldest

    def _send_stand_in(self, signal: Signal) -> bool:
        try:
            libc.syscall("tkill", self._tid, signal.number)
        except BlockingIOError:  # The program has reached its RLIMIT_SIGPENDING.
            return False
        except OSError as error:
            message = f"cannot send signal {signal.number} to thread {self._tid}: {error.strerror}"
            raise TargetError(message) from None
        return True

    def set_mask_for(self, plan: Plan, triggers: Triggers) -> None:
        """Note the mask that the thread will run with, and change it as the plan says."""
        if plan.mode.is_unobserved:
            self.known_mask = None
            if triggers.force_sigtrap():  # The repair will have only this to go by.
                self.earlier_mask = ptrace.get_sigmask(self._tid)
        elif not plan.mode.runs_code:
            self.known_mask = 0
        else:
            mask = ptrace.get_sigmask(self._tid)
            self.known_mask = mask & ~plan.unblocks | plan.blocks
            if self.known_mask != mask:
                self._mask_to_restore = mask
                ptrace.set_sigmask(self._tid, self.known_mask)

    def restore_mask(self) -> None:
        if self._mask_to_restore is not None:
            ptrace.set_sigmask(self._tid, self._mask_to_restore)
            self._mask_to_restore = None
