"""The hardware triggers of one thread: set by perf where the kernel allows it, else by ptrace."""

import errno
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache

from stub.diagnostics import threads_log
from stub.targets.arch.triggers import Cause, Pool, Trigger, TriggerModel
from stub.targets.linux.kernel import perf, ptrace


class Triggers:
    def __init__(self, tid: int, model: TriggerModel) -> None:
        self._tid = tid
        self._model = model
        self._events: dict[Trigger, perf.PerfTrigger] = {}
        self.armed: tuple[Trigger, ...] = ()
        # The interface is chosen when the first trigger is armed. Until then both are false.
        self.by_perf = self.by_ptrace = False
        self._may_use_perf: bool | None = None

    def force_sigtrap(self) -> bool:
        """Whether a hit would raise SIGTRAP, even in a thread that blocks or ignores that."""
        return self.by_ptrace and bool(self.armed)

    def arm(self, wanted: tuple[Trigger, ...], use_perf: bool = False) -> None:
        """Make a stopped thread's triggers the wanted ones, or raise PtraceFailed."""
        if self._may_use_perf not in (None, use_perf) and wanted:  # The user has switched it.
            self.arm(())
            self.by_perf = self.by_ptrace = False
        if wanted == self.armed:
            return
        if not (self.by_perf or self.by_ptrace):
            self._may_use_perf = use_perf
            self.by_perf = use_perf and self._model.perf_works and perf.can_signal(self._tid)
        if self.by_perf:
            try:
                self._arm_by_perf(wanted)
                return
            except OSError as error:
                threads_log.debug("%d: perf refused, using ptrace: %s", self._tid, error)
                self._arm_by_perf(())
        self._arm_by_ptrace(wanted)

    def _arm_by_perf(self, wanted: tuple[Trigger, ...]) -> None:
        for trigger in self._events.keys() - wanted:
            self._events.pop(trigger).close()
        for trigger in wanted:
            if trigger not in self._events:
                self._events[trigger] = perf.PerfTrigger(self._tid, trigger)
        self.armed = wanted

    def _arm_by_ptrace(self, wanted: tuple[Trigger, ...]) -> None:
        access, registers = self._model.ptrace, ptrace.DebugRegisters(self._tid)
        if access is None:
            raise ptrace.PtraceFailed(self._tid, errno.EOPNOTSUPP)
        self.by_perf, self.by_ptrace = False, True
        try:
            access.program(registers, self.armed, wanted)
        except BaseException:
            # Some of the slots may have changed, so start again from none.
            self.armed = ()
            access.program(registers, wanted, ())
            raise
        self.armed = wanted

    def fired(self, cause: Callable[[], Cause | None]) -> list[Trigger]:
        """Return the triggers that have fired since the last call."""
        if self.by_perf:
            return [trigger for trigger, event in self._events.items() if event.has_fired()]
        if self.armed and self._model.ptrace and (known := cause()):
            return self._model.ptrace.fired(ptrace.DebugRegisters(self._tid), self.armed, known)
        return []

    def close(self) -> None:
        """Free what is left when the thread has exited or called exec."""
        self._arm_by_perf(())


def perf_sets_them(model: TriggerModel, use_perf: bool) -> bool:
    """Whether a trigger will, as far as can be told beforehand, stop a thread with no SIGTRAP."""
    return use_perf and model.perf_works and all(map(_perf_slots, model.pools))


def capacity(model: TriggerModel, use_perf: bool) -> dict[Pool, int]:
    """Return how many slots of each pool can be used."""
    if model.ptrace:
        return {pool: pool.slots for pool in model.pools}
    return {pool: _perf_slots(pool) if use_perf else 0 for pool in model.pools}


@cache
def _perf_slots(pool: Pool) -> int:
    """Count the slots by taking them in our own thread, for an address that it never touches."""
    trigger = Trigger(min(pool.kinds), 8, 8)
    count = 0
    with ExitStack() as taken, suppress(OSError):
        while count < pool.slots:
            taken.callback(perf.PerfTrigger(threading.get_native_id(), trigger).close)
            count += 1
    return count
