"""Hardware triggers in one thread: by perf where the kernel allows it, else by ptrace."""

from typing import Protocol

from stub.diagnostics import threads_log
from stub.targets.arch.triggers import Trigger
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

    def __init__(self, thread: LinuxThread) -> None:
        self._thread = thread
        self._model = thread.process.arch.triggers
        self.armed: tuple[Trigger, ...] = ()

    def arm(self, wanted: tuple[Trigger, ...]) -> None:
        try:
            self._model.program(self._thread, self.armed, wanted)
        except BaseException:
            # Some of the slots may have changed, so start again from none.
            self.armed = ()
            self._model.program(self._thread, wanted, ())
            raise
        self.armed = wanted

    def fired(self) -> list[Trigger]:
        slots = self._model.fired(self._thread) if self.armed else []
        return [self.armed[slot] for slot in slots if slot < len(self.armed)]


def arm(thread: LinuxThread, wanted: tuple[Trigger, ...], use_perf: bool) -> None:
    """Make a stopped thread's triggers the wanted ones. Raise PtraceFailed if it cannot be done."""
    if thread.triggers is None:
        if not wanted:
            return
        by_perf = use_perf and perf.can_signal(thread.tid)
        thread.triggers = PerfTriggers(thread) if by_perf else PtraceTriggers(thread)
    if thread.triggers.armed == wanted:
        return
    try:
        thread.triggers.arm(wanted)
    except OSError as error:
        threads_log.debug("%d: perf refused, using ptrace: %s", thread.tid, error)
        thread.triggers.arm(())
        thread.triggers = PtraceTriggers(thread)
        thread.triggers.arm(wanted)


def discard(thread: LinuxThread) -> None:
    """Free what is left of the triggers of a thread that has exited or called exec."""
    if isinstance(thread.triggers, PerfTriggers):
        thread.triggers.arm(())
    thread.triggers = None
