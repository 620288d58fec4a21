"""The rows of the table, one module per topic."""

from . import (
    breakpoints,
    conditions,
    heap,
    processes,
    services,
    start_up,
    stepping,
    syscalls,
    tracing,
    transfers,
    watchpoints,
)

TOPICS = (
    services,
    start_up,
    stepping,
    breakpoints,
    conditions,
    tracing,
    transfers,
    processes,
    syscalls,
    watchpoints,
    heap,
)
ROWS = [row for topic in TOPICS for row in topic.ROWS]
