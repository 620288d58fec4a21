"""What the kernel does not record about a thread's time."""

import time

from stub.targets.api.activity import BlockedCall


class ThreadClock:
    def __init__(self) -> None:
        self.traced_at = self.stopped_at = self.sampled_at = time.monotonic()
        self.held = 0.0  # in stops that have ended
        # Each sample stands for the time that the thread has been let run since the one before.
        self.sampled_until = self.locked = self.slept = 0.0
        self.last_call: BlockedCall | None = None

    def let_run(self, running: bool) -> float:
        """For how long the thread has been traced and not held."""
        return (time.monotonic() if running else self.stopped_at) - self.traced_at - self.held
