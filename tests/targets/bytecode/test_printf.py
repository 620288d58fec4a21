import ctypes
import random

import pytest

from stub.targets.bytecode import BytecodeError
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.interpret import evaluate
from stub.targets.bytecode.printf import MAX_FIELD, parse_format, render


def printf(machine, text, *arguments):
    return render(parse_format(text + b"\0", len(arguments)), arguments, machine)


def c_printf(text, argument):
    buffer = ctypes.create_string_buffer(256)
    length = ctypes.CDLL(None).snprintf(buffer, len(buffer), text, argument)
    return buffer.raw[:length]


def test_the_first_argument_is_nearest_the_top(machine):
    machine.memory = b"hi\0"
    text = rb"a=%d\t\"%s\" \e %c %%\n" + b"\0"
    code = bytes.fromhex("2241 231000 2207 2200 2200 3403") + len(text).to_bytes(2) + text + b"\x27"
    assert evaluate(decode(code), machine) is None
    assert machine.printed == b'a=7\t"hi" \x1b A %\n'


def test_numeric_escapes_and_other_bytes(machine):
    assert printf(machine, rb"\101\x42\\n" + "é".encode()) == "AB\\né".encode()


def test_integers_match_the_c_library(machine):
    rng = random.Random(2)
    for _ in range(3000):
        flags = "".join(rng.sample("-+ #0", rng.randrange(4)))
        size = rng.choice(["", "1", "7", "25"]) + rng.choice(["", "", ".", ".0", ".3", ".22"])
        length = rng.choice(["", "h", "hh", "l", "ll", "z", "j", "t"])
        text = f"[%{flags}{size}{length}{rng.choice('diuoxX')}]".encode()
        value = rng.getrandbits(rng.choice([0, 3, 8, 16, 32, 64]))
        assert printf(machine, text, value) == c_printf(text, ctypes.c_uint64(value)), text


@pytest.mark.parametrize(
    ("text", "value", "printed"),
    [
        (b"%p", 0xBEEF, b"0xbeef"),
        (b"%7p", 0, b"  (nil)"),
        (b"%-3c|", 0x1FF, b"\xff  |"),
        (b"%s", 0, b"(null)"),
        (b"%6s", 0x1000, b"  \xe9t\xe9!"),
        (b"%-4.2s|", 0x1000, b"\xe9t  |"),
        (b"%.0s", 1, b""),
    ],
)
def test_pointers_characters_and_strings(machine, text, value, printed):
    machine.memory = b"\xe9t\xe9!\0rest"
    assert printf(machine, text, value) == printed


def test_long_is_as_wide_as_a_pointer(machine):
    machine.word_size = 4
    assert printf(machine, b"%ld %p %lld", *[2**33 - 1] * 3) == b"-1 0xffffffff 8589934591"


def test_a_string_is_bounded(machine):
    machine.memory = b"x" * (2 * MAX_FIELD)
    assert printf(machine, b"%s", machine.origin) == b"x" * MAX_FIELD


def test_an_unreadable_string(machine):
    with pytest.raises(BytecodeError, match="cannot read memory at 0x8"):
        printf(machine, b"%s", 8)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"%d", "zero byte"),
        (b"%d %d\0", "takes 2 arguments, not 1"),
        (b"%f\0", "'%f'"),
        (b"%n\0", "'%n'"),
        (b"%ls\0", "'%ls'"),
        (b"%d%\0", "'%'"),
        (b"%d\\q\0", "unknown escape"),
        (b"%d\\\0", "unknown escape"),
        (b"%4097d\0", "limit"),
        pytest.param(b"%." + b"9" * 5000 + b"d\0", "limit", id="huge"),
    ],
)
def test_a_bad_format_names_its_cause(source, cause):
    with pytest.raises(BytecodeError, match=cause):
        parse_format(source, 1)
