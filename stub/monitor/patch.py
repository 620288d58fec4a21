"""`monitor patch apply`, `list` and `revert`. What changes code is imported on first use."""

import os
import shlex
from contextlib import AbstractContextManager

from stub.monitor.command import Command, CommandError, Context, Report, listing
from stub.targets.api.target import refuse
from stub.targets.patching import Choice, Stopped, ledger

_MOST_FUNCTIONS = 1000
_HEADINGS = ("Function", "Old", "New", "Jump", "Library")


def _words(arguments: str, usage: str) -> list[str]:
    try:
        words = shlex.split(arguments)
    except ValueError as error:
        raise CommandError(f"{error} in '{arguments}'.") from None
    if not words or not all(words) or "\0" in arguments:
        raise CommandError(f"Usage: monitor {usage}")
    return words


def _choices(words: list[str], usage: str) -> list[Choice]:
    """Names may be separated by commas as well as spaces, since no symbol contains a comma."""
    names = [name for word in words for name in word.split(",") if name]
    if not names:
        raise CommandError(f"Usage: monitor {usage}")
    if len(names) > _MOST_FUNCTIONS:
        raise CommandError(f"One command takes at most {_MOST_FUNCTIONS} functions.")
    return [Choice.parse(name) for name in names]


def _stop_process(context: Context) -> AbstractContextManager[Stopped]:
    pid = context.process.pid
    return (context.target.patching or refuse(context.target, "change code")).stopped(pid)


def _apply(context: Context, arguments: str) -> Report:
    from stub.targets.patching.redirecting import apply

    path, *names = _words(arguments, _APPLY.usage)
    choices = _choices(names, _APPLY.usage)
    with _stop_process(context) as stopped:
        replaced = apply(stopped, os.fsencode(os.path.expanduser(path)), choices)
    lines = [f"Patched {old.name} at {old.body.start:#x}.\n" for old in replaced]
    copies = [name for old in replaced for name, _ in old.parts if ".cold" not in name]
    lines += [f"Calls that go straight to the copy {name} are not redirected.\n" for name in copies]
    return Report("".join(lines), {"patched": [old.name for old in replaced], "copies": copies})


def _revert(context: Context, arguments: str) -> Report:
    from stub.targets.patching.redirecting import revert

    choices = _choices(_words(arguments, _REVERT.usage), _REVERT.usage)
    with _stop_process(context) as stopped:
        reverted = revert(stopped, choices)
    text = "".join(f"Reverted {patch.function} at {patch.address:#x}.\n" for patch in reverted)
    return Report(text, {"reverted": [patch.function for patch in reverted]})


def _list(context: Context, _: str) -> Report:
    process, rows = context.process, []
    for patch in ledger.read_ledger(process.regions(), process.read_memory).patches:
        route = "trampoline" if patch.trampoline else "direct"
        jump = route if patch.is_in_place(process.read_memory) else "gone"
        old, new = f"{patch.address:#x}", f"{patch.replacement[0].start:#x}"
        rows.append((patch.function, old, new, jump, patch.library))
    return listing("patches", _HEADINGS, rows, "No patch is applied.\n")


_APPLY = Command(
    "patch apply",
    "FIX.so FUNCTION...",
    "Load a library, and redirect each function to the one of the same name in it",
    _apply,
)
_REVERT = Command("patch revert", "FUNCTION...", "Undo the patches of these functions", _revert)
_LIST = Command("patch list", "", "List the patches that the process has", _list)
COMMANDS = (_APPLY, _LIST, _REVERT)
