"""Detaches from processes with no client to ask. One that has to stay is tried again later."""

import math
import time
from collections.abc import Iterable

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.api.target import Target

_SECONDS_BETWEEN_TRIES = 0.25
# After a bug, each try gets rid of at least the stop that has set it off.
_TRIES_AFTER_BUGS = 3


class Departures:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.pids: set[int] = set()
        self._next_try = 0.0
        self._explained: set[int] = set()

    def add(self, pids: Iterable[int]) -> None:
        self.pids.update(pids)
        self._next_try = 0.0

    def cancel(self) -> None:
        """A new client takes the processes over."""
        self.pids.clear()

    @property
    def seconds_to_wait(self) -> float:
        return max(0, self._next_try - time.monotonic()) if self.pids else math.inf

    def try_if_due(self) -> None:
        if not self.seconds_to_wait:
            self.pids -= {pid for pid in sorted(self.pids) if self._try(pid)}
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES

    def _try(self, pid: int, tries: int = _TRIES_AFTER_BUGS) -> bool:
        """Return whether there is no more to be done for the process."""
        target = self._target
        try:
            if pid in target.processes:
                (target.running.let_go if target.running else target.detach)(pid)
        except TargetError as error:
            if pid in target.processes and pid not in self._explained:
                self._explained.add(pid)
                warn(str(error))
            return pid not in target.processes
        except Exception as error:  # whatever has gone wrong, the others must be left too
            if tries > 1:
                return self._try(pid, tries - 1)
            warn(f"cannot leave process {pid} cleanly: {error!r}")
        return True
