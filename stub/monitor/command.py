"""What a monitor command is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stub.targets import Process


class CommandError(Exception):
    """The text is shown to the user."""


@dataclass(slots=True)
class Context:
    selected: Process | None
    exit_requested: bool = False

    @property
    def process(self) -> Process:
        if self.selected is None:
            raise CommandError("No process is being debugged.")
        return self.selected


class Command(NamedTuple):
    name: str
    arguments: str
    summary: str
    run: Callable[[Context, str], str]

    @property
    def usage(self) -> str:
        return f"{self.name} {self.arguments}".strip()
