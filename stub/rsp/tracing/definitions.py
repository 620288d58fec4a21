"""The packets that define tracepoints and variables, and that list them for a later client."""

import re
from binascii import hexlify
from collections.abc import Callable, Iterator
from functools import partial

from stub.rsp.client import Client
from stub.rsp.syntax import OK, BadPacket, fields, hex_bytes, number, shown
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.opcodes import Op
from stub.targets.tracing import Actions, Tally, Tracepoint, Variable
from stub.targets.tracing.experiment import Experiment

_MAX_NUMBER = 0xFFFF  # a trace file has 16 bits for a tracepoint, and bytecode for a variable
_MAX_PIECES = 4096  # of one tracepoint's actions, and of its source text
_HEX = rb"([0-9a-fA-F]+)"
_HEAD = re.compile(rb"([ED]):%b:%b(?::F%b)?(?::X%b,%b)?" % ((_HEX,) * 5))
_ACTION = re.compile(rb"R%b|M(-1|[0-9a-fA-F]+),%b,%b|X%b,%b" % ((_HEX,) * 5))
_NO_REGISTER = (b"-1", b"ffffffff")


def _small_number(text: bytes, what: str) -> int:
    if not 0 < (value := number(text)) <= _MAX_NUMBER:
        raise BadPacket(f"the number of a {what} must be from 1 to {_MAX_NUMBER}")
    return value


def _named(client: Client, which: bytes, address: bytes) -> Tracepoint:
    tracepoint = client.tracing.experiment.tracepoints.get((number(which), number(address)))
    if tracepoint is None:
        raise BadPacket(f"there is no tracepoint {number(which)} at {number(address):#x}")
    return tracepoint


def _bytecode(length: bytes, text: bytes) -> bytes:
    code = hex_bytes(text)
    if len(code) != number(length):
        raise BadPacket(f"the packet promises {number(length)} bytes of bytecode, not {len(code)}")
    decode(code, tracing=True)
    return code


def define(client: Client, arguments: bytes) -> bytes:
    experiment, complete = client.tracing.experiment, not arguments.endswith(b"-")
    which, address, rest = fields(arguments.removesuffix(b"-"), b":", 3)
    if which.startswith(b"-"):
        tracepoint = _named(client, which[1:], address)
        _add_actions(tracepoint, rest)
        tracepoint.complete = complete
        experiment.changed(tracepoint)
    else:
        tracepoint = _parse_head(_small_number(which, "tracepoint"), number(address), rest)
        tracepoint.complete = complete
        experiment.define(tracepoint)
    return OK


def _parse_head(which: int, address: int, text: bytes) -> Tracepoint:
    if not (found := _HEAD.fullmatch(text)):
        raise BadPacket(f"{shown(text)} does not define a plain or a fast tracepoint")
    state, steps, passes, fast, length, condition = found.groups()
    return Tracepoint(
        which,
        address,
        enabled=state == b"E",
        step_count=number(steps),
        pass_count=number(passes),
        fast_length=number(fast) if fast else None,
        condition=_bytecode(length, condition) if length else b"",
    )


def _add_actions(tracepoint: Tracepoint, text: bytes) -> None:
    stepping = text.startswith(b"S") or any(kind == b"S" for kind, _ in tracepoint.description)
    text = text.removeprefix(b"S")
    actions = _parse_actions(text, tracepoint.at_step if stepping else tracepoint.at_hit)
    _describe(tracepoint, b"S" if stepping else b"A", text)
    if stepping:
        tracepoint.at_step = actions
    else:
        tracepoint.at_hit = actions


def _parse_actions(text: bytes, earlier: Actions) -> Actions:
    registers, expressions, position = earlier.registers, list(earlier.expressions), 0
    while position < len(text):
        if not (found := _ACTION.match(text, position)):
            raise BadPacket(f"expected an action R, M or X, not {shown(text[position:])}")
        mask, base, offset, size, length, code = found.groups()
        if mask:
            registers |= int(mask, 16)
        elif base:
            expressions.append(_memory_range(base, offset, size))
        else:
            expressions.append(_bytecode(length, code))
        if len(expressions) > _MAX_PIECES:
            raise BadPacket(f"a tracepoint can have at most {_MAX_PIECES} actions")
        position = found.end()
    return Actions(registers, tuple(expressions))


def _memory_range(base: bytes, offset: bytes, size: bytes) -> bytes:
    """Turn an `M` action into bytecode, so that there is one kind of action to run and compile."""
    start, length = (bytes([Op.CONST64]) + number(n).to_bytes(8, "big") for n in (offset, size))
    if base.lower() not in _NO_REGISTER:
        if number(base) > _MAX_NUMBER:
            raise BadPacket(f"there is no register {number(base)}")
        start += bytes([Op.REG, *number(base).to_bytes(2, "big"), Op.ADD])
    return start + length + bytes([Op.TRACE, Op.END])


def _describe(tracepoint: Tracepoint, kind: bytes, text: bytes) -> None:
    if len(tracepoint.description) >= _MAX_PIECES:
        raise BadPacket(f"a tracepoint can be defined in at most {_MAX_PIECES} packets")
    tracepoint.description.append((kind, text))


def add_source(client: Client, arguments: bytes) -> bytes:
    which, address, text = fields(arguments, b":", 3)
    tracepoint = _named(client, which, address)
    if not re.fullmatch(rb"\w+:%b:%b:[0-9a-fA-F]*" % (_HEX, _HEX), text):
        raise BadPacket(f"expected TYPE:START:LENGTH:TEXT, not {shown(text)}")
    _describe(tracepoint, b"Z", text)
    if not tracepoint.complete:  # gdb promises actions even if its commands produce none
        tracepoint.complete = True
        client.tracing.experiment.changed(tracepoint)
    return OK


def _set_enabled(enabled: bool, client: Client, arguments: bytes) -> bytes:
    tracepoint = _named(client, *fields(arguments, b":", 2))
    tracepoint.enabled = enabled
    client.tracing.experiment.changed(tracepoint)
    return OK


enable, disable = partial(_set_enabled, True), partial(_set_enabled, False)


def shortest_instruction(client: Client, _: bytes) -> bytes:
    """Allow `ftrace` at any instruction, because a trap is used where a jump does not fit."""
    return b"1"


def define_variable(client: Client, arguments: bytes) -> bytes:
    which, initial, _, name = fields(arguments, b":", 4)
    variable = Variable(hex_bytes(name), number(initial))
    client.tracing.experiment.define_variable(_small_number(which, "variable"), variable)
    return OK


def _usage(experiment: Experiment, tracepoint: Tracepoint) -> bytes:
    return b"%x:%x" % tuple(experiment.counts[t, tracepoint] for t in (Tally.HITS, Tally.BYTES))


def tracepoint_status(client: Client, arguments: bytes) -> bytes:
    """gdb also asks about tracepoints that it has set since the run."""
    experiment = client.tracing.experiment
    which, address = map(number, fields(arguments, b":", 2))
    tracepoint = experiment.tracepoints.get((which, address))
    return b"V" + (_usage(experiment, tracepoint) if tracepoint else b"0:0")


def tracepoint_lines(experiment: Experiment) -> Iterator[bytes]:
    for each in experiment.tracepoints.values():
        head = b"%b:%x:%x" % (b"E" if each.enabled else b"D", each.step_count, each.pass_count)
        if each.fast_length is not None:
            head += b":F%x" % each.fast_length
        if each.condition:
            head += b":X%x,%b" % (len(each.condition), hexlify(each.condition))
        for kind, text in ((b"T", head), *each.description, (b"V", _usage(experiment, each))):
            yield b"%b%x:%x:%b" % (kind, each.number, each.address, text)


def variable_lines(experiment: Experiment) -> Iterator[bytes]:
    """List the variables in reverse, because gdb creates them from the last to the first."""
    for which, each in reversed(experiment.variables.items()):
        yield b"%x:%x:%x:%b" % (which, each.initial, each.is_clock, hexlify(each.name))


def _list_first(lines: Callable[[Experiment], Iterator[bytes]], client: Client, _: bytes) -> bytes:
    client.trace.unlisted_definitions = iter(list(lines(client.tracing.experiment)))
    return list_more(client, b"")


list_tracepoints = partial(_list_first, tracepoint_lines)
list_variables = partial(_list_first, variable_lines)


def list_more(client: Client, _: bytes) -> bytes:
    return next(client.trace.unlisted_definitions, b"l")
