"""How the user has set up the target."""

from collections.abc import Callable


class Options:
    """Every part of the target shares one of these. The switches are those of `MECHANISMS`."""

    def __init__(
        self,
        output: Callable[[bytes], None],
        disabled: frozenset[str],
        terminal_owner: int | None = None,
        program_output_fd: int | None = None,
    ) -> None:
        # This takes what a breakpoint's commands print.
        self.output = output
        # The terminal goes back to this process group. None: launched programs do not get it.
        self.terminal_owner = terminal_owner
        # What a launched program gets as stdout and stderr, if not trapline's own.
        self.program_output_fd = program_output_fd
        self.disable(disabled)

    def disable(self, names: frozenset[str]) -> None:
        """Turn these off, and all others on."""
        self.disabled = names
        self.perf = "perf" not in names
        self.hardware = "hardware" not in names
        self.pads = "pads" not in names
        self.filters = "filters" not in names
        self.following = "following" not in names
        self.kernel_writes = "kernel-writes" not in names
        self.rewrites = "rewrites" not in names
