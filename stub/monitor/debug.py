"""gdbserver's `monitor set debug...` switches, in the forms of versions 13 to 18."""

from functools import partial

from stub import diagnostics
from stub.monitor.command import Command, CommandError, Context, Report

_SWITCH = {"1": True, "on": True, "0": False, "off": False}


def _switch(component: str, label: str, _: Context, word: str) -> Report:
    if word.lower() not in _SWITCH:
        raise CommandError(f"Expected on, off, 1 or 0, not '{word}'.")
    enabled = _SWITCH[word.lower()]
    try:
        diagnostics.set_debug(component, enabled)
    except ValueError as error:
        raise CommandError(str(error)) from None
    return Report.message(f"{label} {'enabled' if enabled else 'disabled'}.")


def _set_debug(context: Context, arguments: str) -> Report:
    component, _, word = " ".join(arguments.lower().split()).rpartition(" ")
    if component:
        return _switch(component, f"Debug output for '{component}'", context, word)
    return _switch("threads" if _SWITCH.get(word) else "all", "Debug output", context, word)


def _set_format(_: Context, arguments: str) -> Report:
    try:
        timed = diagnostics.set_debug_format(arguments)
    except ValueError as error:
        raise CommandError(str(error)) from None
    if arguments.lower() == "timestamp":
        return Report.message("Timestamps will be added to debug output.")
    return Report.message(f"All extra debug format options {'enabled' if timed else 'disabled'}.")


def _set_file(_: Context, path: str) -> Report:
    try:
        diagnostics.set_debug_file(path or None)
    except (OSError, ValueError) as error:
        raise CommandError(f"Cannot write debug output to '{path}': {error}") from None
    return Report.message()


def _set_thread_library_path(_: Context, __: str) -> Report:
    """Accept the command, because an error would end a gdb script written for gdbserver."""
    return Report.message("trapline needs no libthread_db, so the path is not used.")


def _shorthand(name: str, component: str, label: str) -> Command:
    summary = f"The same as: set debug {component} on|off"
    return Command(f"set {name}", "on|off", summary, partial(_switch, component, label))


_DEBUG_SUMMARY = f"Log on stderr. COMPONENT is all, {', '.join(diagnostics.COMPONENTS)}"
_UNUSED_SUMMARY = "Accepted for gdbserver's sake, and not used"
COMMANDS = (
    Command("set debug", "[COMPONENT] on|off", _DEBUG_SUMMARY, _set_debug),
    _shorthand("remote-debug", "remote", "Protocol debug output"),
    _shorthand("event-loop-debug", "event-loop", "Event loop debug output"),
    _shorthand("debug-hw-points", "points", "H/W point debugging output"),
    Command("set debug-format", "|".join(diagnostics.FORMATS), "What log lines carry", _set_format),
    Command("set debug-file", "[FILE]", "Log to a file, or to stderr again", _set_file),
    Command("set libthread-db-search-path", "[PATH]", _UNUSED_SUMMARY, _set_thread_library_path),
)
