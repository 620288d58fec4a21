"""Turns parsed options and operands into settings, and raises ValueError if they are wrong."""

import argparse
import math
import os
from collections.abc import Mapping

from stub.cli.options import MECHANISM_TABLE, PACKET_TABLE, USAGE
from stub.server.access import build_access, split_list
from stub.server.address import parse_address
from stub.server.settings import PACKETS, THREAD_PACKETS, Core, Inquiry, Settings
from stub.targets.api.requests import MECHANISMS, Launch

_MAX_PID = 2**31 - 1


def _choose(option: str, values: list[str], choices: Mapping[str, str], table: str) -> set[str]:
    by_case = {name.lower(): name for name in choices}
    try:
        return {by_case[word] for word in split_list(map(str.lower, values))}
    except KeyError as error:
        raise ValueError(f"{option}: unknown name {error}\n{table}") from None


def _parse_pid(words: list[str], form: str = "--attach COMM PID") -> int:
    if len(words) != 1:
        place = " after COMM" if "COMM" in form else ""
        given = f", not {len(words)}: {' '.join(words)}" if words else place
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


def inquiry_from(options: argparse.Namespace, operands: list[str]) -> Inquiry:
    form = "--monitor 'COMMAND' --attach PID"
    core = _core(options, operands)
    if options.multi or (not core and len(operands) > (1 if options.attach else 0)):
        raise ValueError(f"--monitor takes one quoted command, and no COMM or PROG: write {form}")
    return Inquiry(
        commands=tuple(line.strip().removeprefix("monitor ") for line in options.monitor),
        attach=_parse_pid(operands, form) if options.attach else None,
        core=core,
        json=options.json,
        after=_parse_seconds(options.after or "0"),
        disabled=frozenset(_choose("--disable", options.disable, MECHANISMS, MECHANISM_TABLE)),
    )


def settings_from(options: argparse.Namespace, operands: list[str]) -> Settings:
    packets = _choose("--disable-packet", options.disable_packet, PACKETS, PACKET_TABLE)
    if "threads" in packets:
        packets = packets - {"threads"} | THREAD_PACKETS
    if options.json or options.after:
        raise ValueError("--json and --after go with --monitor COMMAND")
    if not operands:
        raise ValueError(f"COMM is missing\nusage: {USAGE}")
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
        disabled=frozenset(_choose("--disable", options.disable, MECHANISMS, MECHANISM_TABLE)),
        disabled_packets=frozenset(packets),
    )
