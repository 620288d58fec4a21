"""What the kernel does not record about a thread's time."""

from time import monotonic

from stub.targets.api.activity import BlockedCall


class Clock:
    def __init__(self) -> None:
        self.traced_at = self.sampled_at = self._stopped_at = monotonic()
        self._held = self._sampled_until = 0.0
        # The seconds that samples have found it waiting for a lock, and asleep for other reasons.
        self.locked = self.slept = 0.0
        self.last_call: BlockedCall | None = None

    def note_stopped(self) -> None:
        self._stopped_at = monotonic()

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
