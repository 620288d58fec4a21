"""What the kernel does not record about a thread's time."""

from time import monotonic
from typing import NamedTuple

from stub.targets.api.activity import BlockedCall

# A starved thread runs without signals for so many times as long as we held it for the last one.
_RESPITE_FACTOR, _LONGEST_RESPITE = 8, 0.1
# Going into a stop and out of it counts as running, and takes up to so many times the holding.
_SWITCHING = 2
# One long stop is no starving, so it takes this many signals in a row.
_STARVING = 2


class _Tick(NamedTuple):
    place: tuple[int, int]
    held: float
    ran: float
    stuck: int = 0


class Clock:
    def __init__(self) -> None:
        self.traced_at = self.sampled_at = self._stopped_at = monotonic()
        self._held = self._sampled_until = 0.0
        # The seconds that samples have found it waiting for a lock, and asleep for other reasons.
        self.locked = self.slept = 0.0
        self.last_call: BlockedCall | None = None
        # Until this time, the thread runs with its signals held back.
        self.respite_ends = 0.0
        self._tick: _Tick = _Tick((0, 0), 0, 0)

    def note_stopped(self) -> None:
        self._stopped_at = monotonic()

    def stopped_for(self) -> float:
        return monotonic() - self._stopped_at

    def note_resumed(self) -> None:
        self._held += monotonic() - self._stopped_at

    def let_run(self, running: bool) -> float:
        """Return for how long the thread has been traced without being held in a stop."""
        return (monotonic() if running else self._stopped_at) - self.traced_at - self._held

    def add_sample(self, running: bool, call: BlockedCall | None, on_lock: bool) -> None:
        """A sample stands for the time that the thread has been let run since the one before."""
        self.sampled_at, until = monotonic(), self.let_run(running)
        seconds, self._sampled_until = until - self._sampled_until, until
        if on_lock:
            self.locked += seconds
        elif call:
            self.slept += seconds
        if call and call.name != "restart_syscall":
            self.last_call = call

    def note_tick(self, pc: int, sp: int) -> None:
        """A timer's signal has come. A thread that has not moved or run since the last starves."""
        before, now = self._tick, _Tick((pc, sp), self._held, self.let_run(running=False))
        held = now.held - before.held
        is_stuck = before.place == now.place and now.ran - before.ran < _SWITCHING * held
        self._tick = now._replace(stuck=before.stuck + 1 if is_stuck else 0)
        if self._tick.stuck == _STARVING:
            self.respite_ends = monotonic() + min(_RESPITE_FACTOR * held, _LONGEST_RESPITE)
            self._tick = now

    def end_respite(self) -> None:
        self.respite_ends = 0.0
