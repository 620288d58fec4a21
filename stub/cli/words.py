"""Tells the options from the operands and the program's own arguments, as gdbserver does."""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from stub.cli.options import PACKET_TABLE, Parser

# With these options no program is started, so options may follow the operands.
_NO_ARGS = ("--attach", "--core=", "--monitor=")


def separate(parser: Parser, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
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


def _whole_option(parser: Parser, word: str, following: Iterator[str]) -> str:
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
        print(PACKET_TABLE)
        sys.exit(0)
    if next_word is None or next_word.startswith("--"):
        raise ValueError(f"{name} needs a value")
    return f"{name}={next_word}"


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
