"""What trapline itself prints: status lines, and the debug output that can be switched on."""

import logging
import os
import signal
import sys
from collections import deque
from contextlib import suppress

COMPONENTS = ("threads", "remote", "event-loop", "points")
FORMATS = ("none", "timestamp", "all")

_root = logging.getLogger("trapline")
threads_log = _root.getChild("threads")
remote_log = _root.getChild("remote")
event_loop_log = _root.getChild("event-loop")
points_log = _root.getChild("points")
_LINE = "[%(name)s] %(message)s"
_formatter = logging.Formatter(_LINE)
# The latest lines from `notify` that the client has yet to be shown.
notices: deque[str] = deque(maxlen=64)


def say(line: str) -> None:
    """Print a line on stderr in one write, because the program shares the stream."""
    with suppress(OSError):  # a launcher may have closed its end
        os.write(2, os.fsencode(line) + b"\n")


def warn(message: str) -> None:
    say(f"trapline: {message}")


def notify(message: str) -> None:
    """Warn of something that the user must know, in the client's console too."""
    warn(message)
    notices.append(f"trapline: {message}\n")


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"SIG{number}"


def announce_end(status: int, number: int) -> None:
    """Report the end of a program in gdbserver's words, because launchers look for them."""
    if number:
        say(f"\nChild terminated with signal = {number:#x} ({signal_name(number)})")
    else:
        say(f"\nChild exited with status {status}")


def set_debug(component: str, enabled: bool) -> None:
    """Turn debug output on or off for one of COMPONENTS, or for `all`."""
    if component != "all" and component not in COMPONENTS:
        raise ValueError(f"unknown debug option '{component}': use all, {', '.join(COMPONENTS)}")
    if not _root.handlers:
        set_debug_file(None)
    for name in COMPONENTS if component == "all" else [component]:
        _root.getChild(name).setLevel(logging.DEBUG if enabled else logging.WARNING)


def set_debug_format(options: str) -> bool:
    """Apply a comma-separated list of FORMATS. Return whether lines now carry a time."""
    global _formatter
    names = options.lower().replace(",", " ").split()
    for name in names:
        if name not in FORMATS:
            raise ValueError(f"unknown debug format '{name}': use {', '.join(FORMATS)}")
    timed = bool(names) and names[-1] != "none"
    _formatter = logging.Formatter(f"%(created).6f {_LINE}" if timed else _LINE)
    for handler in _root.handlers:
        handler.setFormatter(_formatter)
    return timed


def set_debug_file(path: str | None) -> None:
    """Send debug output to a file, or to stderr."""
    handler = logging.FileHandler(path, "w") if path else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_formatter)
    for old in _root.handlers:
        old.close()
    _root.handlers = [handler]
