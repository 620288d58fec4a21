"""Hardware triggers in one thread: by perf where the kernel allows it, else by ptrace."""

import errno
import threading
from contextlib import ExitStack, suppress
from functools import cache
from typing import Protocol

from stub.diagnostics import threads_log
from stub.targets.arch.instructions import Access
from stub.targets.arch.triggers import Cause, Pool, PtraceAccess, Trigger, TriggerModel
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.options import Options
from stub.targets.linux.points import perf
from stub.targets.linux.thread import LinuxThread


class ThreadTriggers(Protocol):
    armed: tuple[Trigger, ...]
    name: str

    def arm(self, wanted: tuple[Trigger, ...]) -> None: ...

    def fired(self) -> list[Trigger]:
        """The triggers that have fired since the last call."""


class PerfTriggers:
    name = "perf"

    def __init__(self, thread: LinuxThread) -> None:
        self._tid = thread.tid
        self._events: dict[Trigger, perf.PerfEvent] = {}
        self.armed: tuple[Trigger, ...] = ()

    def arm(self, wanted: tuple[Trigger, ...]) -> None:
        for trigger in self._events.keys() - wanted:
            self._events.pop(trigger).close()
        for trigger in wanted:
            if trigger not in self._events:
                self._events[trigger] = perf.PerfEvent(self._tid, trigger)
        self.armed = wanted

    def fired(self) -> list[Trigger]:
        return [trigger for trigger, event in self._events.items() if event.has_fired()]


class PtraceTriggers:
    name = "ptrace"

    def __init__(self, thread: LinuxThread, access: PtraceAccess) -> None:
        self._thread = thread
        self._access = access
        self.armed: tuple[Trigger, ...] = ()

    def arm(self, wanted: tuple[Trigger, ...]) -> None:
        try:
            self._access.program(self, self.armed, wanted)
        except BaseException:
            # Some of the slots may have changed, so start again from none.
            self.armed = ()
            self._access.program(self, wanted, ())
            raise
        self.armed = wanted

    def fired(self) -> list[Trigger]:
        info = self._thread.siginfo
        if not self.armed or not info:
            return []
        code, address = siginfo.number_and_code(info)[1], siginfo.fault_address(info)
        cause = Cause(self._thread.pc, code, address, self._accesses)
        return self._access.fired(self, self.armed, cause)

    def _accesses(self) -> list[Access] | None:
        thread, instructions = self._thread, self._thread.process.arch.instructions
        code = thread.process.space.read(thread.pc, instructions.max_length)
        return instructions.accesses(code, thread.pc, thread.get_named)

    # The UserArea that the CPU's functions work on

    def peek_user(self, offset: int) -> int:
        return self._thread.peek_user(offset)

    def poke_user(self, offset: int, value: int) -> None:
        self._thread.poke_user(offset, value)

    def write_regset(self, note: int, block: bytearray) -> None:
        ptrace.set_regset(self._thread.tid, note, block)


def capacity(model: TriggerModel, options: Options) -> dict[Pool, int]:
    """How many slots of each pool can be used."""
    if not options.hardware or not (model.ptrace or options.perf):
        return dict.fromkeys(model.pools, 0)
    return {pool: pool.slots if model.ptrace else _perf_slots(pool) for pool in model.pools}


@cache
def _perf_slots(pool: Pool) -> int:
    """Count them by taking them, in this thread, for an address that it never touches."""
    trigger = Trigger(min(pool.kinds), 8, 8)
    count = 0
    with ExitStack() as taken, suppress(OSError):
        while count < pool.slots:
            taken.callback(perf.PerfEvent(threading.get_native_id(), trigger).close)
            count += 1
    return count


def _by_ptrace(thread: LinuxThread) -> PtraceTriggers:
    access = thread.process.arch.triggers.ptrace
    if access is None:
        raise ptrace.PtraceFailed(thread.tid, errno.EOPNOTSUPP)
    return PtraceTriggers(thread, access)


def arm(thread: LinuxThread, wanted: tuple[Trigger, ...], use_perf: bool) -> None:
    """Make a stopped thread's triggers the wanted ones. Raise PtraceFailed if it cannot be done."""
    if thread.triggers is None:
        if not wanted:
            return
        by_perf = (
            use_perf and thread.process.arch.triggers.perf_works and perf.can_signal(thread.tid)
        )
        thread.triggers = PerfTriggers(thread) if by_perf else _by_ptrace(thread)
    if thread.triggers.armed == wanted:
        return
    try:
        thread.triggers.arm(wanted)
    except OSError as error:
        threads_log.debug("%d: perf refused, using ptrace: %s", thread.tid, error)
        thread.triggers.arm(())
        thread.triggers = _by_ptrace(thread)
        thread.triggers.arm(wanted)


def discard(thread: LinuxThread) -> None:
    """Free what is left of the triggers of a thread that has exited or called exec."""
    if isinstance(thread.triggers, PerfTriggers):
        thread.triggers.arm(())
    thread.triggers = None
