"""`monitor` commands, written against the Target protocol."""

from difflib import get_close_matches

from stub.monitor import debug, heap, patch, perf, points, switches, threads
from stub.monitor.command import Command, CommandError, Context, Report

__all__ = ["CommandError", "Context", "Report", "find", "run"]


def _help(_context: Context, topic: str) -> Report:
    names = _nearest(topic)
    commands = [command for command in _COMMANDS if not topic or command.name in names]
    if not commands:
        raise CommandError(f"No monitor command is about '{topic}'. {_suggest([])}")
    heading = "" if topic else "The following monitor commands are supported:\n"
    rows = "".join(f"  {command.usage}\n    {command.summary}\n" for command in commands)
    listed = [{"usage": command.usage, "summary": command.summary} for command in commands]
    return Report(heading + rows, {"commands": listed})


def _exit(context: Context, _: str) -> Report:
    context.exit_requested = True
    return Report.message()


_COMMANDS = (
    Command("help", "[COMMAND]", "Show this list, or a part of it", _help),
    *points.COMMANDS,
    *switches.COMMANDS,
    *perf.COMMANDS,
    *threads.COMMANDS,
    *patch.COMMANDS,
    *heap.COMMANDS,
    *debug.COMMANDS,
    Command("exit", "", "Kill launched programs, detach from the others, and quit", _exit),
)


def run(context: Context, line: str) -> Report:
    command, arguments = find(line)
    return command.run(context, arguments)


def find(line: str) -> tuple[Command, str]:
    """The command with the longest name that starts the line, and the rest of the line."""
    if not line.strip():
        raise CommandError(f"Unknown monitor command: none was given. {_suggest([])}")
    for command in sorted(_COMMANDS, key=lambda command: -len(command.name)):
        name = command.name.split()
        words = line.split(maxsplit=len(name))
        if [word.lower() for word in words[: len(name)]] != name:
            continue
        rest = "".join(words[len(name) :]).strip()
        if command.arguments or not rest:
            return command, rest
        hint = _suggest([each for each in _nearest(line) if each != command.name])
        raise CommandError(f"'monitor {command.name}' takes no arguments. {hint}")
    raise CommandError(f"Unknown monitor command '{line.strip()}'. {_suggest(_nearest(line))}")


def _nearest(line: str) -> list[str]:
    """Names that resemble the start of the line, or else that hold its first word."""
    words = line.lower().split()
    names = [command.name for command in _COMMANDS]
    begun = [name for name in names if words and name.startswith(" ".join(words))]
    for count in (2, 1):
        begun = begun or get_close_matches(" ".join(words[:count]), names, cutoff=0.75)
    return begun or [name for name in names if words and words[0] in name.split()]


def _suggest(names: list[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    choices = ", ".join([*quoted[:-2], " or ".join(quoted[-2:])])
    return f"Did you mean {choices}? Try 'monitor help'." if names else "Try 'monitor help'."
