"""`monitor` commands, written against the Target protocol."""

from stub.monitor import debug, points
from stub.monitor.command import Command, CommandError, Context

__all__ = ["CommandError", "Context", "run"]


def _help(_context: Context, _: str) -> str:
    rows = (f"  {command.usage}\n    {command.summary}\n" for command in _COMMANDS)
    return "The following monitor commands are supported:\n" + "".join(rows)


def _exit(context: Context, _: str) -> str:
    context.exit_requested = True
    return ""


_COMMANDS = (
    Command("help", "", "Show this list", _help),
    *points.COMMANDS,
    *debug.COMMANDS,
    Command("exit", "", "Kill launched programs, detach from the others, and quit", _exit),
)


def run(context: Context, line: str) -> str:
    """Return what the command prints."""
    for command in _COMMANDS:
        name = command.name.split()
        words = line.split(maxsplit=len(name))
        if [word.lower() for word in words[: len(name)]] == name:
            rest = "".join(words[len(name) :]).strip()
            if rest and not command.arguments:
                raise CommandError(f"'monitor {command.name}' takes no arguments.")
            return command.run(context, rest)
    raise CommandError(f"Unknown monitor command '{line.strip()}'. Try 'monitor help'.")
