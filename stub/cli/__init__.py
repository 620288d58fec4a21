"""The `trapline` command: read gdbserver's command line, and do what it asks."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from stub import __version__, diagnostics
from stub.cli.meaning import inquiry_from, settings_from
from stub.cli.options import build_parser
from stub.server.access import split_list
from stub.server.address import StdioAddress
from stub.server.front import Front, run_behind_front
from stub.server.settings import Inquiry, Settings
from stub.targets import TargetError


def _start_logging(options: argparse.Namespace) -> None:
    for value in options.debug:
        for name in split_list([value.lower()]) or ["threads"]:
            diagnostics.set_debug(name.removeprefix("-"), not name.startswith("-"))
    diagnostics.set_debug_format(options.debug_format)
    if path := options.debug_file:
        try:
            diagnostics.set_debug_file(path)
        except OSError as error:
            diagnostics.warn(f"cannot write to '{path}': {error.strerror}; logging to stderr")


def _check() -> int:
    """Print what the kernel allows. Return 0 if it allows ptrace, which has no substitute."""
    from stub.targets.linux.host.probes import survey

    try:
        findings = survey()
    except (TargetError, OSError) as error:
        diagnostics.warn(str(error))
        return 1
    system = os.uname()
    print(f"trapline {__version__} on Linux {system.release}, {system.machine}")
    width = max(len(finding.name) for finding in findings)
    for name, works, detail in findings:
        print(f"{name:<{width}}  {'yes' if works else 'no':<3}  {detail}")
    return 0 if findings[0].works else 1


def configure(arguments: Sequence[str]) -> Settings | Inquiry:
    """Read a command line and apply its debug switches. Exit with status 1 if it is wrong."""
    parser = build_parser()
    try:
        words, operands = parser.separate(arguments)
        options = parser.parse_args(words)
        if options.selftest is not None:  # GDB's test suite looks for this line
            sys.exit("Selftests have been disabled for this build.")
        if options.check:
            if operands:
                raise ValueError(f"--check debugs nothing, so it has no use for '{operands[0]}'")
            sys.exit(_check())
        settings = (inquiry_from if options.monitor else settings_from)(options, operands)
        _start_logging(options)
    except ValueError as error:
        diagnostics.warn(f"{error}\nTry 'trapline --help'.")
        sys.exit(1)
    return settings


def _work(settings: Settings | Inquiry, front: Front) -> int:
    # Imported late, so that --help, usage errors and the front process do without trio.
    if isinstance(settings, Inquiry):
        from stub.server.one_shot import answer

        return answer(settings, front)
    from stub.server.service import serve

    return serve(settings, front)


def main() -> NoReturn:
    settings = configure(sys.argv[1:])
    on_stdio = isinstance(settings, Settings) and isinstance(settings.address, StdioAddress)
    sys.exit(run_behind_front(partial(_work, settings), needs_terminal=on_stdio and os.isatty(0)))
