"""The `printf` opcode, which `set dprintf-style agent` uses. It prints as glibc does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stub.targets.bits import low_bits, signed
from stub.targets.bytecode import BytecodeError, Machine, fetch

# The most that `%s` prints, and the largest width or precision.
MAX_FIELD = 4096

_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.?))", re.DOTALL)
_ESCAPED = dict(zip("abefnrtv\\\"'?", "\a\b\x1b\f\n\r\t\v\\\"'?", strict=True))
_PIECE = re.compile(r"([^%]+)|%([-+ #0']*)([0-9]*)(?:\.([0-9]*))?(hh|ll|[hljztL]?)(.?)", re.DOTALL)
# Lengths that are not here are as wide as a pointer.
_LENGTH_BITS = {"hh": 8, "h": 16, "": 32, "ll": 64, "j": 64, "L": 64}
_INTEGER_STYLES = {"d": "d", "i": "d", "u": "d", "o": "o", "x": "x", "X": "X"}


class Conversion(NamedTuple):
    flags: str
    width: int
    precision: int | None
    length: str
    letter: str


# Text is held as Latin-1, so that each character is one of the target's bytes.
Format = tuple[str | Conversion, ...]


def parse_format(source: bytes, argument_count: int) -> Format:
    """Parse a format as gdb sends it: C source text, escapes and all, and a final zero."""
    if not source.endswith(b"\0"):
        raise BytecodeError("the printf format does not end in a zero byte")
    text = _ESCAPE.sub(_unescape, source[:-1].decode("latin-1")).partition("\0")[0]
    pieces = tuple(_piece(match) for match in _PIECE.finditer(text))
    wanted = sum(1 for piece in pieces if isinstance(piece, Conversion))
    if wanted != argument_count:
        raise BytecodeError(f"the printf format takes {wanted} arguments, not {argument_count}")
    return pieces


def render(pieces: Format, arguments: Sequence[int], machine: Machine) -> bytes:
    values = iter(arguments)
    return "".join(
        piece if isinstance(piece, str) else _convert(piece, next(values), machine)
        for piece in pieces
    ).encode("latin-1")


def _unescape(match: re.Match[str]) -> str:
    octal, hexadecimal, letter = match.groups()
    if letter is None:
        return chr(int(octal, 8) & 0xFF if octal else int(hexadecimal, 16))
    if letter not in _ESCAPED:
        raise BytecodeError(f"unknown escape '{match[0]}' in the printf format")
    return _ESCAPED[letter]


def _piece(match: re.Match[str]) -> str | Conversion:
    literal, flags, width, precision, length, letter = match.groups()
    if literal or letter == "%":
        return literal or "%"
    if letter not in _INTEGER_STYLES and length + letter not in ("c", "s", "p"):
        raise BytecodeError(f"no support for '{match[0]}' in a printf format")
    digits = None if precision is None else _field_size(precision)
    return Conversion(flags, _field_size(width), digits, length, letter)


def _field_size(digits: str) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > len(str(MAX_FIELD)) or int(digits) > MAX_FIELD:
        raise BytecodeError(f"a printf width or precision passes the limit of {MAX_FIELD}")
    return int(digits)


def _convert(conversion: Conversion, value: int, machine: Machine) -> str:
    word_bits = 8 * machine.word_size
    match conversion.letter:
        case "c":
            text = chr(value & 0xFF)
        case "s":
            text = _string(value, conversion.precision, machine)
        case "p":
            as_hex = conversion._replace(flags=conversion.flags + "#", letter="x")
            text = _integer(as_hex, value, word_bits) if value else "(nil)"
        case _:
            text = _integer(conversion, value, _LENGTH_BITS.get(conversion.length, word_bits))
    return text.ljust(conversion.width) if "-" in conversion.flags else text.rjust(conversion.width)


def _string(address: int, precision: int | None, machine: Machine) -> str:
    limit = MAX_FIELD if precision is None else precision
    if address == 0 or limit == 0:
        return "(null)" if limit >= len("(null)") else ""
    return fetch(machine, address, limit, 1).partition(b"\0")[0].decode("latin-1")


def _integer(conversion: Conversion, value: int, bits: int) -> str:
    flags, width, precision, _, letter = conversion
    value = signed(value, bits) if letter in "di" else low_bits(value, bits)
    digits = format(abs(value), _INTEGER_STYLES[letter]) if value or precision != 0 else ""
    digits = digits.zfill(precision or 0)
    if letter == "o" and "#" in flags and not digits.startswith("0"):
        digits = "0" + digits
    prefix = _prefix(conversion, value)
    if "0" in flags and "-" not in flags and precision is None:
        digits = digits.zfill(width - len(prefix))
    return prefix + digits


def _prefix(conversion: Conversion, value: int) -> str:
    if value < 0:
        return "-"
    if conversion.letter in "di":
        return next((sign for sign in "+ " if sign in conversion.flags), "")
    if conversion.letter in "xX" and "#" in conversion.flags and value:
        return "0" + conversion.letter
    return ""
