"""What each point costs the program in stops, and the warning when one takes most of its time."""

import time
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from stub.diagnostics import notify
from stub.targets.linux.points.record import Mechanism, Record

# A stop costs a thread about as long in the kernel as we hold it, so this is most of its time.
_HEAVY_SHARE, _SECONDS_JUDGED = 0.25, 2.0
# A longer stop has done something that is needed only once, such as setting up filters.
_LONGEST_JUDGED = 0.05


class Cause(Enum):
    TURN = auto()  # A breakpoint has had its turn in the stub.
    FAULT = auto()
    STEP = auto()
    CALL = auto()
    __hash__ = object.__hash__


class Charge(NamedTuple):
    record: Record
    cause: Cause


class Costs:
    def __init__(self, why_calls_stop: Callable[[], str]) -> None:
        self._why_calls_stop = why_calls_stop
        self._recent: defaultdict[Charge, float] = defaultdict(float)
        self._since = time.monotonic()
        self._told: set[Record] = set()

    def add(self, charge: Charge, seconds: float) -> None:
        """A thread has been held for so long, in a stop that the client did not see."""
        charge.record.count_time(seconds)
        self._recent[charge] += min(seconds, _LONGEST_JUDGED)
        if (elapsed := time.monotonic() - self._since) > _SECONDS_JUDGED:
            if sum(self._recent.values()) > _HEAVY_SHARE * elapsed:
                self._tell(max(self._recent, key=self._recent.__getitem__))
            self._recent.clear()
            self._since = time.monotonic()

    def _tell(self, charge: Charge) -> None:
        record = charge.record
        if record not in self._told:
            self._told.add(record)
            name = f"tracepoint at {record.point.address:#x}" if record.agent else ""
            notify(
                f"the {name or record.point.describe()} is taking most of the program's time:"
                f" {self._reason(charge)}. To cure that, {_cure(charge)}"
            )

    def _reason(self, charge: Charge) -> str:
        service = charge.record.service
        if charge.cause is Cause.CALL:
            return f"system calls are stopped, because {self._why_calls_stop()}"
        if charge.cause is Cause.TURN:
            why = service.why_no_pad or "its commands run in trapline"
            return f"each pass stops the thread, because {why}"
        if charge.cause is Cause.STEP:
            why = service.why_stepped or "a thread is using the page that it guards"
            return f"the program is stepped, because {why}"
        return "the program keeps using the rest of the page that it guards"


def _cure(charge: Charge) -> str:
    record, is_watch = charge.record, charge.record.point.kind.is_watch
    if charge.cause is Cause.TURN:
        return "move it to a line nearby, or to one that runs less often"
    if record.service.mechanism is Mechanism.GUARD or charge.cause is not Cause.CALL:
        fewer = "watch only a few bytes" if is_watch else "set fewer breakpoints"
        return f"{fewer}, so that a hardware trigger can serve"
    if is_watch:
        return "say 'monitor disable kernel-writes', which gives up the kernel's writes"
    return "say 'monitor disable rewrites', which gives up following rewritten code"
