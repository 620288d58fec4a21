"""`monitor disable` and `monitor enable`, which change what `--disable` has set."""

from functools import partial

from stub.monitor.command import Command, CommandError, Context, Report, listing
from stub.targets.api.requests import MECHANISMS
from stub.targets.api.target import refuse


def _switch(is_on: bool, context: Context, arguments: str) -> Report:
    switches = context.target.switches or refuse(context.target, "switch a mechanism")
    names = set(arguments.lower().replace(",", " ").split())
    if unknown := sorted(names - MECHANISMS.keys()):
        raise CommandError(f"Unknown mechanism '{unknown[0]}': use {', '.join(MECHANISMS)}.")
    if names:
        switches.disable(switches.disabled - names if is_on else switches.disabled | names)
    rows = [
        (name, "disabled" if name in switches.disabled else "enabled", meaning)
        for name, meaning in MECHANISMS.items()
        if name in names or not names
    ]
    return listing("mechanisms", ("Name", "State", "Meaning"), rows, "")


COMMANDS = (
    Command(
        "disable",
        "[NAME,...]",
        "Do without these mechanisms, as --disable does, or list them all",
        partial(_switch, False),
    ),
    Command("enable", "[NAME,...]", "Use these mechanisms again", partial(_switch, True)),
)
