"""What a monitor command is, what it is given, and the reports and tables that it returns."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stub.targets.api.requests import ALL, ThreadId
from stub.targets.api.target import Process, Target, Thread

# gdb gives up after two seconds without a packet, so progress is shown twice as often.
_PROGRESS_SECONDS = 1.0
Row = Sequence[object]


class CommandError(Exception):
    """The text is shown to the user."""


class Report(NamedTuple):
    """A command's answer: `text` is whole lines for people, and `data` becomes JSON for scripts."""

    text: str
    data: Mapping[str, object]

    @classmethod
    def message(cls, line: str = "") -> "Report":
        """Make the report of a command that only confirms what it did."""
        return cls(line and f"{line}\n", {"message": line})


@dataclass(slots=True)
class Context:
    target: Target
    selected: Process | None
    # Shows a line at once, while the command is still running.
    show: Callable[[str], None]
    exit_requested: bool = False
    _shown_at: float = field(default_factory=time.monotonic)

    @property
    def process(self) -> Process:
        if self.selected is None:
            raise CommandError("No process is being debugged.")
        return self.selected

    @property
    def threads(self) -> Sequence[Thread]:
        """The threads of `process`. In non-stop mode some may be running."""
        return self.target.threads(ThreadId(self.process.pid, ALL))

    def progress(self, doing: str, done: int = 0, total: int = 0) -> None:
        """Call this often during long work: one call a second is shown, and none in the first."""
        if (now := time.monotonic()) - self._shown_at >= _PROGRESS_SECONDS:
            self._shown_at = now
            self.show(f"{doing}: {100 * done // total}%" if total else f"{doing}...")


class Command(NamedTuple):
    name: str
    arguments: str
    summary: str
    run: Callable[[Context, str], Report]

    @property
    def usage(self) -> str:
        return f"{self.name} {self.arguments}".strip()


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def render(headings: Sequence[str], rows: Iterable[Row]) -> str:
    cells = [list(map(_cell, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)


def records(headings: Sequence[str], rows: Iterable[Row]) -> list[dict[str, object]]:
    """Give a table in the form for scripts, with one dictionary for each row."""
    return [dict(zip(map(str.lower, headings), row, strict=True)) for row in rows]


def listing(key: str, headings: Sequence[str], rows: Sequence[Row], if_empty: str) -> Report:
    return Report(render(headings, rows) if rows else if_empty, {key: records(headings, rows)})
