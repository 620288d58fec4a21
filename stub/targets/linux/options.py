"""How the user has set up the target."""

from collections.abc import Callable
from typing import NamedTuple


class Options(NamedTuple):
    # This takes what a breakpoint's commands print.
    output: Callable[[bytes], None]
    hardware: bool = True
    perf: bool = True
    pads: bool = True
    # Follow system calls to see the kernel write to memory that a trigger watches.
    kernel_writes: bool = True
    # Follow system calls, and guard writable code, to see the program overwrite a trap.
    rewrites: bool = True
    # The process group to which the terminal goes back. None: launched programs do not get it.
    terminal_owner: int | None = None
    # What a launched program gets as stdout and stderr, if not trapline's own.
    program_output_fd: int | None = None
