"""The signal handlers that a thread is in.

No filter sees a handler's return, which can lead straight into a system call, or read a frame that
is under a guard. So a thread is followed for as long as it is in one.
"""

from collections.abc import Container, Iterable
from typing import NamedTuple

from stub.targets.linux.tracee.syscall import Reader
from stub.targets.spans import span

# No CPU has a larger signal frame than this.
SIGNAL_FRAME = 1 << 16
# A thread whose stack pointer is further below a frame is on another stack. A handler that began
# unseen is looked for only so far up.
_DEEPEST, SEARCHED = 1 << 23, 1 << 18
# A frame's `ucontext_t` lies less than this far above the stack pointer of the return.
_SHALLOW = 256


class _Frame(NamedTuple):
    address: int
    # The frame is dead if these bytes, which it holds there, have been overwritten.
    witness: bytes
    depth: int


class Handlers:
    def __init__(self, read: Reader, is_newborn: bool) -> None:
        self._read = read
        self.frames: set[_Frame] = set()
        # Unless this is true, the thread may be in other handlers too.
        self.are_all_known = is_newborn
        # It is empty if the thread has no alternate stack, and None if that is unknown.
        self.alternate_stack: range | None = None

    def note_entry(self, context: int, length: int, alternate_stack: range | None) -> None:
        self.frames.add(_Frame(context, self._read(context, length), _DEEPEST))
        self.alternate_stack = alternate_stack

    def note_call(self, name: str, sp: int) -> None:
        self.note_stack_pointer(sp + _SHALLOW if name.endswith("sigreturn") else sp)

    def note_stack_pointer(self, sp: int) -> None:
        """A handler can end by `longjmp`, so go by where the thread is too."""
        self.frames = {
            frame
            for frame in self.frames
            if 0 <= frame.address - sp < frame.depth
            and self._read(frame.address, len(frame.witness)) == frame.witness
        }

    def search(self, stack: range, addresses: Container[int], mask: int) -> list[_Frame]:
        """Take each word that holds one of the addresses for a part of a frame."""
        start = stack.start & ~7
        data = self._read(start, len(stack))
        words = enumerate(memoryview(data[: len(data) & ~7]).cast("Q"))
        places = (8 * index for index, word in words if word & mask in addresses)
        return [_Frame(start + each, data[each : each + 8], SEARCHED) for each in places]

    def note_found(self, frames: Iterable[_Frame]) -> None:
        self.frames.update(frames)
        self.are_all_known = True

    def lose_sight(self) -> None:
        self.are_all_known = False

    def forget_alternate_stack(self) -> None:
        self.alternate_stack = None

    def places_for_frame(self, sp: int) -> tuple[range, range] | None:
        if self.alternate_stack is None:
            return None
        return span(sp - SIGNAL_FRAME, SIGNAL_FRAME), self.alternate_stack
