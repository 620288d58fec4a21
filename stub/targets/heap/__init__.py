"""glibc's heap, read from outside through the Process and Thread protocols.

`survey` finds every block and checks malloc's own records on the way. `leaks` adds reachability.
An address is always the one that malloc returned, two words past the start of glibc's "chunk",
unless its name says `chunk`.
"""

from collections.abc import Callable

# This is called with the name of the task, the bytes done so far and the total bytes.
Progress = Callable[[str, int, int], None]
