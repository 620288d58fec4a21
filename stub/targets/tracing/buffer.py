"""The trace buffer. Frames arrive in batches, which are split up only when they are read."""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.tracing.frames import Frame, decode, offsets

DEFAULT_SIZE = 5 << 20
MAX_SIZE = 1 << 30


class _Batch(NamedTuple):
    data: bytes
    frames: int


class TraceBuffer:
    def __init__(self) -> None:
        self.size = DEFAULT_SIZE
        self.circular = False
        self.clear()

    def clear(self) -> None:
        self.created = 0
        self._batches: deque[_Batch] = deque()
        self._used = self._count = 0
        # How many bytes at the front have been overwritten, and are yet to be cut off.
        self._excess = 0
        self._index: _Index | None = None

    def resize(self, size: int) -> None:
        if size > MAX_SIZE:
            raise TargetError(f"the trace buffer can have at most {MAX_SIZE} bytes")
        self._trim()
        self.size = size

    @property
    def free(self) -> int:
        self._trim()
        return max(0, self.size - self._used)

    @property
    def room(self) -> int:
        """The most that `add` can be given."""
        return self.size if self.circular else self.free

    def add(self, data: bytes, frames: int) -> None:
        self._batches.append(_Batch(data, frames))
        self._used += len(data)
        self._count += frames
        self.created += frames
        self._index = None
        self._excess = max(0, self._used - self.size)
        while self._excess and len(self._batches[0].data) <= self._excess:
            self._drop(*self._batches.popleft())

    def _drop(self, data: bytes, frames: int) -> None:
        self._used -= len(data)
        self._count -= frames
        self._excess = max(0, self._excess - len(data))

    def _trim(self) -> None:
        if not self._excess:
            return
        data, frames = self._batches.popleft()
        starts = enumerate(offsets(data))
        lost, cut = next((s for s in starts if s[1] >= self._excess), (frames, len(data)))
        self._drop(data[:cut], lost)
        if cut < len(data):
            self._batches.appendleft(_Batch(data[cut:], frames - lost))

    def __len__(self) -> int:
        self._trim()
        return self._count

    def frames(self, first: int = 0) -> Iterator[Frame]:
        self._trim()
        self._index = self._index or _Index([batch.data for batch in self._batches])
        return self._index.frames(first)


class _Index:
    def __init__(self, batches: list[bytes]) -> None:
        self._batches = batches
        self._offsets = [array("I", offsets(data)) for data in batches]
        self._firsts = list(accumulate(map(len, self._offsets), initial=0))

    def frames(self, first: int) -> Iterator[Frame]:
        for batch in range(bisect_right(self._firsts, first) - 1, len(self._batches)):
            starts = self._offsets[batch]
            for index in range(max(0, first - self._firsts[batch]), len(starts)):
                yield decode(self._batches[batch], starts[index])
