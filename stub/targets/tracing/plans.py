"""What the stub and a tracepoint's pad agree on: the layout of a ring, and the work to do."""

from typing import NamedTuple

# Offsets in a ring. The lock is at 0.
GATE = 8  # not zero while the stub is using the ring
LIMIT = 16  # how many bytes of frames it may hold
FILL = 24  # a cell that counts the bytes in the ring, plus FRAME_UNIT for each frame
CELLS = 64
FRAMES = 1 << 16

CELL_SIZE = 16  # a cell is a word that a pad may change, followed by its backup
FRAME_UNIT = 1 << 32


class Task(NamedTuple):
    """One tracepoint. `hits` and `usage` are the addresses of cells."""

    number: int
    condition: bytes
    registers: bool
    expressions: tuple[bytes, ...]
    pass_count: int
    hits: int
    usage: int


class Plan(NamedTuple):
    """The work of a pad that serves the tracepoints at one address."""

    ring: int
    tasks: tuple[Task, ...]
    # The number and the cell of each trace state variable that the tasks use.
    variables: tuple[tuple[int, int], ...]
