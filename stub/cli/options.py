"""The options, and the text of --help."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

from stub import __version__, diagnostics
from stub.server.settings import PACKETS
from stub.targets.api.requests import MECHANISMS

USAGE = """\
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


def _table(title: str, choices: Mapping[str, str]) -> str:
    return "\n".join([title, *(f"  {name:<15}{text}" for name, text in choices.items())])


PACKET_TABLE = _table("Disableable packets:", PACKETS)
MECHANISM_TABLE = _table("Mechanisms that --disable turns off:", MECHANISMS)
# With these options no program is started, so options may follow the operands.
_NO_ARGS = ("--attach", "--core=", "--monitor=")


class Parser(argparse.ArgumentParser):
    """Tells the options from the program's own arguments as gdbserver does, and parses them."""

    def __init__(self) -> None:
        super().__init__(
            prog="trapline",
            usage=USAGE,
            description=_DESCRIPTION,
            epilog=f"{MECHANISM_TABLE}\n\n{PACKET_TABLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
        )
        self._takes_value: dict[str, bool] = {}
        self._section: Any = self

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def section(self, title: str) -> None:
        self._section = self.add_argument_group(title)

    def option(self, name: str, text: str, **how: Any) -> None:
        action = self._section.add_argument(name, help=text, **how)
        self._takes_value[name] = action.nargs is None

    def switch(self, name: str, text: str) -> None:
        self.option(name, text, action="store_true")

    def pair(self, name: str, on: str, off: str) -> None:
        dest = name.replace("-", "_")
        self.option(f"--{name}", f"{on} (default)", dest=dest, action="store_true", default=True)
        self.option(f"--no-{name}", off, dest=dest, action="store_false")

    def repeatable(self, name: str, metavar: str, text: str, **how: Any) -> None:
        self.option(name, text, metavar=metavar, action="append", default=[], **how)

    def separate(self, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the options, each as one word, and the operands: COMM, then PID or PROG ARGS."""
        options: list[str] = []
        operands: list[str] = []
        words = iter(arguments)
        for word in words:
            if word == "--":
                operands.extend(islice(words, 1))
            elif word.startswith("-") and word != "-":
                options.append(self._whole_option(word, words))
            else:
                operands.append(word)
            if len(operands) == 2 and not any(each.startswith(_NO_ARGS) for each in options):
                operands.extend(words)
        return options, operands

    def _whole_option(self, word: str, following: Iterator[str]) -> str:
        name, equals, value = word.partition("=")
        name = "--help" if name == "-h" else self._complete(name)
        if value == "--":  # argparse would drop it
            raise ValueError(f"{name} needs a value other than '--'")
        if name == "--wrapper":
            return f"{name}={_wrapper_words([value] if equals else [], following)}"
        if equals:
            return f"{name}={value}"
        if not self._takes_value[name]:
            return name
        next_word = next(following, None)
        if next_word is None and name == "--disable-packet":
            print(PACKET_TABLE)
            sys.exit(0)
        if next_word is None or next_word.startswith("--"):
            raise ValueError(f"{name} needs a value")
        return f"{name}={next_word}"

    def _complete(self, name: str) -> str:
        """The option that `name` spells or abbreviates."""
        if name in self._takes_value:
            return name
        matches = [option for option in self._takes_value if option.startswith(name)]
        if not matches:
            raise ValueError(f"unknown option '{name}'")
        if len(matches) > 1:
            raise ValueError(f"option '{name}' is ambiguous: it could be {', '.join(matches)}")
        return matches[0]


def _wrapper_words(words: list[str], following: Iterator[str]) -> str:
    """Take the words up to `--`, and join them with NUL, which no argument can contain."""
    for word in following:
        if word != "--":
            words.append(word)
        elif words:
            return "\0".join(words)
        else:
            break
    raise ValueError("--wrapper needs a command and then '--', as in: --wrapper env A=1 --")


def build_parser() -> Parser:
    parser = Parser()
    parser.section("operating modes")
    parser.switch("--attach", "debug the running process PID")
    parser.switch("--multi", "need no program, and stay until `monitor exit`")
    parser.option("--core", "serve a core file, read-only", metavar="CORE")
    parser.switch("--once", "serve one client, then exit")
    parser.switch("--check", "print what this kernel and container allow, and the cures")
    parser.option("--help", "print this text", action="help")
    version = f"trapline {__version__}"
    parser.option("--version", "print the version", action="version", version=version)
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
    text = f"log threads or, with --debug=NAME,..., any of: all, {components}; -NAME turns one off"
    parser.repeatable("--debug", "NAME", text, nargs="?", const="")
    for name in ("remote", "event-loop"):
        text = f"the same as --debug={name}"
        parser.option(f"--{name}-debug", text, dest="debug", action="append_const", const=name)
    parser.option("--debug-format", f"what log lines carry: {formats}", metavar="NAME", default="")
    parser.option("--debug-file", "write the log to FILE", metavar="FILE")
    return parser
