"""usage: python -m stressing.fuzz_targets PARSER CORPUS [libFuzzer's options]

Nothing here touches a process or a file of the target: the packets go to a target that is empty.
"""

import sys
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["stub.rsp", "stub.targets.bytecode"]):
    from stub.rsp import framing, points
    from stub.rsp.client import ServerState
    from stub.rsp.session import Session
    from stub.rsp.syntax import BadPacket
    from stub.targets import TargetError
    from stub.targets.api.requests import Launch, Policy
    from stub.targets.bytecode.decode import decode
    from stub.targets.bytecode.interpret import evaluate

from .generator import Generator


def _items(pieces: list[bytes]) -> list[object]:
    decoder, items = framing.Decoder(), []
    for piece in pieces:
        decoder.feed(piece)
        items += iter(decoder.next, None)
    return items


def fuzz_framing(data: bytes) -> None:
    assert _items([data]) == _items([data[i : i + 1] for i in range(len(data))])
    escaped = framing.escape(data)
    assert framing.unescape(escaped) == data
    assert _items([b"$%b#%02x" % (escaped, sum(escaped) % 256)]) == [escaped]
    framing.unescape(data)


def _refuse(*_: object) -> None:
    raise TargetError("there is nothing here")


class _EmptyTarget:
    """It has no process, and refuses whatever else it is asked."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.description = "empty"
        self.running = self.starting = self.timing = self.tracing = self.os_info = None
        self.processes: dict[int, object] = {}
        self.threads = self.standing_stops = lambda *_: ()

    def __getattr__(self, name: str) -> object:
        return _refuse


def fuzz_arguments(data: bytes) -> None:
    payload = data.replace(b"#", b"").replace(b"$", b"")
    if not payload.startswith(b"qRcmd"):  # a monitor command could name a log file
        session = Session(_EmptyTarget(), ServerState(Launch(b"")))
        session.feed(b"$%b#%02x" % (payload, sum(payload) % 256))
        assert session.answer_next().startswith(b"+")
    with suppress(BadPacket):  # its handler asks for a process first
        points.parse_script(data.partition(b";")[2])


_MACHINE = SimpleNamespace(
    byte_order="little",
    word_size=8,
    register=lambda number: number * 0x0101010101 if number < 64 else _refuse(),
    read_memory=lambda address, length: b"%s\xff"[: address % 4].ljust(min(length, address), b"a"),
    output=len,
)


def fuzz_bytecode(data: bytes) -> None:
    with suppress(TargetError):
        result = evaluate(decode(data), _MACHINE)
        assert result is None or 0 <= result < 1 << 64


def _examples(parser: str) -> list[bytes]:
    generator = Generator(Random(0), {"lap": 0x1000, "data": 0x2000})
    if parser == "bytecode":
        printing = b"\x22\x07\x22\x00\x22\x00\x34\x01\x00\x06%5d\\n\x00\x27"
        return [printing, *(bytes.fromhex(generator["expression"][3:]) for _ in range(100))]
    payloads = [generator.packet().encode("latin-1") for _ in range(500)]
    return payloads if parser == "arguments" else [framing.frame(each) for each in payloads[:20]]


if __name__ == "__main__":
    parser = sys.argv.pop(1)
    for index, example in enumerate(_examples(parser)):
        Path(sys.argv[1], str(index)).write_bytes(example)
    atheris.Setup(sys.argv, globals()[f"fuzz_{parser}"])
    atheris.Fuzz()
