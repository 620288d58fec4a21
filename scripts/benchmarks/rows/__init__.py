"""The rows of the table, one module per topic."""

from . import breakpoints, processes, start_up, stepping, syscalls, transfers, watchpoints

TOPICS = (start_up, stepping, breakpoints, transfers, processes, syscalls, watchpoints)
ROWS = [row for topic in TOPICS for row in topic.ROWS]
