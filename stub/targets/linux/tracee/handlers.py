"""The signal handlers that a thread has been seen to enter, and whether they leave it any time."""

from time import monotonic
from typing import NamedTuple

from stub.targets.linux.tracee.syscall import Call
from stub.targets.spans import span

# No CPU has a larger signal frame than this.
SIGNAL_FRAME = 1 << 16
# A handler that seems to go deeper, or to make more calls, has been left by a `longjmp`.
_DEEPEST, _MOST_CALLS = 1 << 20, 1000
# A starved thread runs without signals for so many times as long as we held it for the last one.
_RESPITE_FACTOR, _LONGEST_RESPITE = 8, 0.1


class _Delivery(NamedTuple):
    pc: int
    sp: int
    # For so many seconds in all the thread had been held in stops.
    held: float


class Handlers:
    def __init__(self) -> None:
        # This has the stack pointer at the entry of each handler that is running.
        self.frames: list[int] = []
        # It is empty if the thread has no alternate stack, and None if that is unknown.
        self.alternate_stack: range | None = None
        self.respite_ends = 0.0
        self._calls = 0
        self._latest = _Delivery(0, 0, 0)

    def note_entry(self, sp: int, alternate_stack: range | None) -> None:
        self.frames.append(sp)
        self.alternate_stack, self._calls = alternate_stack, 0

    def note_call(self, call: Call, sp: int) -> None:
        """Call this at a call's entry, while any handler is running."""
        frames, self._calls = self.frames, self._calls + 1
        if call.name in ("rt_sigreturn", "sigreturn"):
            frames.pop()
        while frames and not (0 <= frames[-1] - sp < _DEEPEST and self._calls < _MOST_CALLS):
            frames.pop()

    def forget(self, frames_too: bool) -> None:
        self.alternate_stack = None
        if frames_too:
            self.frames = []

    def places_for_frame(self, sp: int) -> tuple[range, range] | None:
        if self.alternate_stack is None:
            return None
        return span(sp - SIGNAL_FRAME, SIGNAL_FRAME), self.alternate_stack

    def note_timer(self, pc: int, sp: int, held: float) -> None:
        """A timer's signal has come. If the thread is where the last one found it, it starves."""
        before, self._latest = self._latest, _Delivery(pc, sp, held)
        if (before.pc, before.sp) == (pc, sp):
            seconds = min(_RESPITE_FACTOR * (held - before.held), _LONGEST_RESPITE)
            self.respite_ends, self._latest = monotonic() + seconds, _Delivery(0, 0, 0)

    def end_respite(self) -> None:
        self.respite_ends = 0.0
