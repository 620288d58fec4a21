"""Inserting and removing breakpoints and watchpoints.

A target that cannot hold points accepts them, and they are never hit. gdb inserts points before it
resumes, and would hide the reason for a refusal here, while it shows the one for not resuming.
"""

import re
from functools import lru_cache

from stub.rsp.client import Client
from stub.rsp.framing import escape
from stub.rsp.syntax import OK, UNSUPPORTED, BadPacket, hex_bytes, number, numbers, shown
from stub.targets import TargetError
from stub.targets.api.requests import Point, PointKind, Script

_EXPRESSION = re.compile(rb";?X([0-9a-fA-F]+),")
_COMMANDS = re.compile(rb";?cmds:([01]),")
_NO_SCRIPT = Script()


@lru_cache(maxsize=1 << 14)  # gdb sends each point again at every stop
def _parse_point(text: bytes) -> Point | None:
    kind, address, length = numbers(text, 3)
    return Point(PointKind(kind), address, length) if kind <= max(PointKind) else None


def _parse_expressions(text: bytes, position: int) -> tuple[tuple[bytes, ...], int]:
    """Expressions follow each other with no separator, so go by their lengths."""
    expressions = []
    while found := _EXPRESSION.match(text, position):
        position = found.end() + 2 * number(found[1])
        if position > len(text):
            raise BadPacket("the bytecode is shorter than its stated length")
        expressions.append(hex_bytes(text[found.end() : position]))
    return tuple(expressions), position


def parse_script(text: bytes) -> Script:
    conditions, position = _parse_expressions(text, 0)
    commands: tuple[bytes, ...] = ()
    if found := _COMMANDS.match(text, position):
        commands, position = _parse_expressions(text, found.end())
    if text[position:].strip(b";"):
        raise BadPacket(f"expected a condition or commands, not {shown(text[position:])}")
    return Script(conditions, commands, persistent=found is not None and found[1] == b"1")


def insert(client: Client, arguments: bytes) -> bytes:
    head, _, options = arguments.partition(b";")
    point = _parse_point(head)
    if point is None:
        return UNSUPPORTED
    points, script = client.points(), parse_script(options) if options else _NO_SCRIPT
    try:
        if points:
            points.insert_point(point, script)
    except TargetError as error:
        if point.kind is not PointKind.HARDWARE_BREAK or client.dialect.is_lldb:
            raise
        # For this kind alone, every gdb shows the reason, if it comes after a second dot.
        return b"E.refused." + escape(str(error).encode(errors="replace"))
    return OK


def remove(client: Client, arguments: bytes) -> bytes:
    point = _parse_point(arguments.partition(b";")[0])
    if point is None:
        return UNSUPPORTED
    if points := client.points():
        points.remove_point(point)
    return OK
