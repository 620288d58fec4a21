"""The `trapline` command: gdbserver's command line, turned into settings."""

import argparse
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NoReturn

from stub import __version__, diagnostics
from stub.server.access import build_access, split_list
from stub.server.address import StdioAddress, parse_address
from stub.server.front import Front, run_behind_front
from stub.server.settings import MECHANISMS, PACKETS, THREAD_PACKETS, Core, Inquiry, Settings
from stub.targets.requests import Launch

_USAGE = """\
trapline [OPTIONS] COMM PROG [ARGS ...]
       trapline [OPTIONS] --attach COMM PID
       trapline [OPTIONS] --multi COMM
       trapline [OPTIONS] --core CORE COMM [PROG]
       trapline --monitor COMMAND [--json] (--attach PID | --core CORE [PROG])
       trapline --check"""

_DESCRIPTION = """\
Let gdb, or another client of its remote protocol, debug programs on this machine.

COMM is one of:
  :PORT        TCP, for this machine and the host of your ssh login; 0 picks a port
  HOST:PORT    TCP on that address, for all who can reach it; also [IPV6]:PORT
  unix:PATH    a private Unix socket
  - or stdio   standard input and output
  DEVICE       a serial line"""

_MAX_PID = 2**31 - 1
# With these no program is started, so options may follow the operands.
_NO_ARGS = ("--attach", "--core=", "--monitor=")


def _table(title: str, choices: Mapping[str, str]) -> str:
    return "\n".join([title, *(f"  {name:<15}{text}" for name, text in choices.items())])


_PACKET_TABLE = _table("Disableable packets:", PACKETS)
_MECHANISM_TABLE = _table("Mechanisms that --disable turns off:", MECHANISMS)


class _Parser(argparse.ArgumentParser):
    """argparse for the options, once `_separate` has told them from the program's words."""

    def __init__(self) -> None:
        super().__init__(
            prog="trapline",
            usage=_USAGE,
            description=_DESCRIPTION,
            epilog=f"{_MECHANISM_TABLE}\n\n{_PACKET_TABLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
        )
        self.takes_value: dict[str, bool] = {}
        self._section: Any = self

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def section(self, title: str) -> None:
        self._section = self.add_argument_group(title)

    def option(self, name: str, text: str, **how: Any) -> None:
        action = self._section.add_argument(name, help=text, **how)
        self.takes_value[name] = action.nargs is None

    def switch(self, name: str, text: str) -> None:
        self.option(name, text, action="store_true")

    def pair(self, name: str, on: str, off: str) -> None:
        dest = name.replace("-", "_")
        self.option(f"--{name}", f"{on} (default)", dest=dest, action="store_true", default=True)
        self.option(f"--no-{name}", off, dest=dest, action="store_false")

    def repeatable(self, name: str, metavar: str, text: str) -> None:
        self.option(name, text, metavar=metavar, action="append", default=[])

    def complete(self, name: str) -> str:
        """The option that `name` spells or abbreviates."""
        if name in self.takes_value:
            return name
        matches = [option for option in self.takes_value if option.startswith(name)]
        if not matches:
            raise ValueError(f"unknown option '{name}'")
        if len(matches) > 1:
            raise ValueError(f"option '{name}' is ambiguous: it could be {', '.join(matches)}")
        return matches[0]


def _build_parser() -> _Parser:
    parser = _Parser()
    parser.section("operating modes")
    parser.switch("--attach", "debug the running process PID")
    parser.switch("--multi", "need no program, and stay until `monitor exit`")
    parser.option("--core", "serve a core file, read-only", metavar="CORE")
    parser.switch("--once", "serve one client, then exit")
    parser.switch("--check", "print what this kernel and container allow, and the cures")
    parser.option("--help", "print this text", action="help")
    parser.option(
        "--version", "print the version", action="version", version=f"trapline {__version__}"
    )
    parser.option("--selftest", argparse.SUPPRESS, nargs="?", const="")

    parser.section("without gdb")
    parser.repeatable("--monitor", "COMMAND", "run a monitor command and exit; `help` lists them")
    parser.switch("--json", "print each answer as one line of JSON")
    parser.option("--after", "let the process run before the last command", metavar="SECONDS")

    parser.section("who may connect")
    hosts = "admit these hosts, or the default `gateway`; also read from TRAPLINE_ALLOW"
    parser.repeatable("--allow", "ADDR|CIDR", hosts)
    parser.repeatable("--allow-user", "USER", "admit this local user: a name, a uid, or `any`")

    parser.section("the program")
    parser.repeatable("--wrapper", "WRAPPER --", "start programs through this command")
    parser.pair("disable-randomization", "use the same addresses in each run", "let them vary")
    parser.pair("startup-with-shell", "start programs through a shell", "execute them directly")
    parser.switch("--no-escape-args", "let the shell expand globs and variables in ARGS")
    parser.switch("--forward-output", "show the program's output in gdb's console")
    parser.switch("--no-kill", "detach when told to kill a process that was attached to")

    parser.section("troubleshooting")
    components, formats = ", ".join(diagnostics.COMPONENTS), ", ".join(diagnostics.FORMATS)
    parser.repeatable("--disable", "NAME,...", "do without these mechanisms (see below)")
    parser.repeatable("--disable-packet", "NAME,...", "do without these packets (see below)")
    parser.option(
        "--debug",
        f"log threads or, with --debug=NAME,..., any of: all, {components}; -NAME turns one off",
        metavar="NAME",
        nargs="?",
        const="",
        action="append",
        default=[],
    )
    for name in ("remote", "event-loop"):
        text = f"the same as --debug={name}"
        parser.option(f"--{name}-debug", text, dest="debug", action="append_const", const=name)
    parser.option("--debug-format", f"what log lines carry: {formats}", metavar="NAME", default="")
    parser.option("--debug-file", "write the log to FILE", metavar="FILE")
    return parser


def _separate(parser: _Parser, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the options, each as one word, and the operands: COMM, then PID or PROG ARGS."""
    options: list[str] = []
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            operands.extend(islice(words, 1))
        elif word.startswith("-") and word != "-":
            options.append(_whole_option(parser, word, words))
        else:
            operands.append(word)
        if len(operands) == 2 and not any(option.startswith(_NO_ARGS) for option in options):
            operands.extend(words)
    return options, operands


def _whole_option(parser: _Parser, word: str, following: Iterator[str]) -> str:
    name, equals, value = word.partition("=")
    name = "--help" if name == "-h" else parser.complete(name)
    if value == "--":  # argparse would drop it
        raise ValueError(f"{name} needs a value other than '--'")
    if name == "--wrapper":
        return f"{name}={_wrapper_words([value] if equals else [], following)}"
    if equals:
        return f"{name}={value}"
    if not parser.takes_value[name]:
        return name
    next_word = next(following, None)
    if next_word is None and name == "--disable-packet":
        print(_PACKET_TABLE)
        sys.exit(0)
    if next_word is None or next_word.startswith("--"):
        raise ValueError(f"{name} needs a value")
    return f"{name}={next_word}"


def _wrapper_words(words: list[str], following: Iterator[str]) -> str:
    """The words up to `--`, joined by NUL, which no argument can hold."""
    for word in following:
        if word != "--":
            words.append(word)
        elif words:
            return "\0".join(words)
        else:
            break
    raise ValueError("--wrapper needs a command and then '--', as in: --wrapper env A=1 --")


def _choose(option: str, values: list[str], choices: Mapping[str, str], table: str) -> set[str]:
    by_case = {name.lower(): name for name in choices}
    try:
        return {by_case[word] for word in split_list(map(str.lower, values))}
    except KeyError as error:
        raise ValueError(f"{option}: unknown name {error}\n{table}") from None


def _parse_pid(words: list[str], form: str = "--attach COMM PID") -> int:
    if len(words) != 1:
        given = (
            f", not {len(words)}: {' '.join(words)}" if words else " after COMM" * ("COMM" in form)
        )
        raise ValueError(f"--attach needs one process id{given}")
    try:
        pid = int(words[0], 16 if "x" in words[0].lower() else 10)
    except ValueError:
        pid = 0
    if not 0 < pid <= _MAX_PID:
        raise ValueError(f"'{words[0]}' is not a process id: write {form}")
    return pid


def _launch(options: argparse.Namespace, command: list[str]) -> Launch:
    program, *arguments = map(os.fsencode, command or [""])
    as_shell_text = options.no_escape_args and options.startup_with_shell
    return Launch(
        program,
        b" ".join(arguments) if as_shell_text else tuple(arguments),
        wrapper=tuple(os.fsencode(options.wrapper[-1]).split(b"\0")) if options.wrapper else (),
        use_shell=options.startup_with_shell,
        randomize=not options.disable_randomization,
    )


def _core(options: argparse.Namespace, words: list[str]) -> Core | None:
    if options.core is None:
        return None
    if options.attach or options.multi:
        raise ValueError("--core cannot be combined with --attach or --multi")
    if len(words) > 1:
        raise ValueError(f"--core starts nothing, so it has no use for '{words[1]}' after PROG")
    return Core(os.fsencode(options.core), os.fsencode("".join(words)))


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise ValueError(f"--after needs a number of seconds, not '{text}'")
    return seconds


def _inquiry(options: argparse.Namespace, operands: list[str]) -> Inquiry:
    form = "--monitor 'COMMAND' --attach PID"
    core = _core(options, operands)
    if options.multi or (not core and len(operands) > options.attach):
        raise ValueError(f"--monitor takes one quoted command, and no COMM or PROG: write {form}")
    return Inquiry(
        commands=tuple(line.strip().removeprefix("monitor ") for line in options.monitor),
        attach=_parse_pid(operands, form) if options.attach else None,
        core=core,
        json=options.json,
        after=_parse_seconds(options.after or "0"),
        disabled=frozenset(_choose("--disable", options.disable, MECHANISMS, _MECHANISM_TABLE)),
    )


def _settings(options: argparse.Namespace, operands: list[str]) -> Settings:
    packets = _choose("--disable-packet", options.disable_packet, PACKETS, _PACKET_TABLE)
    if "threads" in packets:
        packets = packets - {"threads"} | THREAD_PACKETS
    if options.json or options.after:
        raise ValueError("--json and --after go with --monitor COMMAND")
    if not operands:
        raise ValueError(f"COMM is missing\nusage: {_USAGE}")
    comm, *rest = operands
    pid = _parse_pid(rest) if options.attach else None
    address = parse_address(comm)
    core = _core(options, rest)
    if not (options.attach or options.multi or core or any(rest[:1])):
        raise ValueError(f"nothing to debug: after COMM ('{comm}') give PROG, --attach or --multi")
    return Settings(
        address=address,
        access=build_access(address, options.allow, options.allow_user, os.environ),
        launch=_launch(options, [] if options.attach or core else rest),
        attach=pid,
        core=core,
        multi=options.multi,
        once=options.once,
        forward_output=options.forward_output,
        no_kill=options.no_kill,
        disabled=frozenset(_choose("--disable", options.disable, MECHANISMS, _MECHANISM_TABLE)),
        disabled_packets=frozenset(packets),
    )


def _start_logging(options: argparse.Namespace) -> None:
    for value in options.debug:
        for name in split_list([value.lower()]) or ["threads"]:
            diagnostics.set_debug(name.removeprefix("-"), not name.startswith("-"))
    diagnostics.set_debug_format(options.debug_format)
    if options.debug_file:
        try:
            diagnostics.set_debug_file(options.debug_file)
        except OSError as error:
            diagnostics.warn(
                f"cannot write to '{options.debug_file}': {error.strerror}; logging to stderr"
            )


def _check(operands: list[str]) -> NoReturn:
    if operands:
        raise ValueError(f"--check debugs nothing, so it has no use for '{operands[0]}'")
    from stub.server.check import check

    sys.exit(check())


def configure(arguments: Sequence[str]) -> Settings | Inquiry:
    """Read a command line and apply its debug switches. Exit with status 1 if it is wrong."""
    parser = _build_parser()
    try:
        words, operands = _separate(parser, arguments)
        options = parser.parse_args(words)
        if options.selftest is not None:  # GDB's test suite looks for this line
            sys.exit("Selftests have been disabled for this build.")
        if options.check:
            _check(operands)
        settings = _inquiry(options, operands) if options.monitor else _settings(options, operands)
        _start_logging(options)
    except ValueError as error:
        diagnostics.warn(f"{error}\nTry 'trapline --help'.")
        sys.exit(1)
    return settings


def _serve(settings: Settings, front: Front) -> int:
    # Imported late, so that --help, usage errors and the front process do without trio.
    from stub.server.service import serve

    return serve(settings, front)


def _answer(inquiry: Inquiry, front: Front) -> int:
    from stub.server.one_shot import answer

    return answer(inquiry, front)


def main() -> NoReturn:
    settings = configure(sys.argv[1:])
    if isinstance(settings, Inquiry):
        sys.exit(run_behind_front(partial(_answer, settings), needs_terminal=False))
    reads_terminal = isinstance(settings.address, StdioAddress) and os.isatty(0)
    sys.exit(run_behind_front(partial(_serve, settings), reads_terminal))
