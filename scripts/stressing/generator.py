"""Packets that are sound, nearly sound, or nonsense.

A client may run programs and delete files, so nothing that names a program, a path or another
process is left to chance.
"""

import re
from collections.abc import Callable
from random import Random

_HARMLESS = (
    "g", "G{bytes}", "p{small}", "P{small}={word}", "m{address},{length}", "x{address},{length}",
    "M{data},8:{word}", "M{address},{small}:{bytes}", "X{data},{small}:{text}", "?", "!", "qC",
    "qSearch:memory:{address};{length};{text}", "qCRC:{address},{length}", "T{thread}",
    "Hg{thread}", "Hc{thread}", "qfThreadInfo", "qsThreadInfo", "qThreadExtraInfo,{thread}",
    "qGetTLSAddr:{thread},{length},{address}", "QThreadOptions;{small}:{thread}",
    "QThreadEvents:{flag}", "vCont?", "vStopped", "vCtrlC", "QPassSignals:{small};{small}",
    "QProgramSignals:{small};{small}", "QCatchSyscalls:{flag};{small}", "qAttached:{small}",
    "Z{kind},{address},{length}", "z{kind},{address},{length}", "Z0,{code},1;{expression}",
    "z0,{code},1", "Z0,{code},1;{expression};cmds:0,{expression}", "Z2,{data},{length}",
    "qXfer:{document}:read::{length},{length}", "qXfer:features:read:{text}:{small},{length}",
    "qXfer:libraries-svr4:read:start={address};prev={address}:0,{length}",
    "qXfer:siginfo:write::{small}:{text}", "qHostInfo", "qProcessInfo", "qShlibInfoAddr",
    "qThreadStopInfo{small}", "qMemoryRegionInfo:{address}", "qExecAndArgs", "qSupported",
    "QEnvironmentHexEncoded:{bytes}", "QEnvironmentUnset:{bytes}", "QEnvironmentReset",
    "QDisableRandomization:{flag}", "vFile:close:{small}", "vFile:fstat:{small}",
    "vFile:pread:{small},{length},{length}", "vFile:pwrite:{small},{small},{text}", "{text}",
    "QTinit", "QTDP:{kind}:{code}:E:{flag}:{small}-", "QTDP:-{kind}:{code}:{expression}", "QTStart",
    "QTDP:-{kind}:{code}:M-1,{address},{length}", "QTDP:-{kind}:{code}:R{small}", "QTStop", "qTfP",
    "QTDV:{small}:{length}:0:{bytes}", "qTV:{small}", "qTStatus", "QTFrame:{small}", "qTsP", "qTfV",
    "QTFrame:range:{address}:{address}", "qTBuffer:{length},{length}", "QTBuffer:size:{length}",
    "QTNotes:user:{bytes}", "QTro:{address},{address}", "QTEnable:{kind}:{code}",
)  # fmt: skip
_NEVER_MANGLED = (
    "vFile:open:{path},{flags},1a4", "vFile:unlink:{path}", "vFile:stat:{path}",
    "vFile:readlink:{path}", "qRcmd,{command}", "QNonStop:{flag}",
)  # fmt: skip
_RESUMING = (
    "vCont;c", "vCont;s:{thread}", "vCont;s:{thread};c", "vCont;t", "vCont;C{small}:{thread}",
    "vCont;r{code},{address}:{thread}", "c", "s", "S{small}", "c{address}",
)  # fmt: skip
_OFF_LIMITS = re.compile(
    r"[RkD]|v(Run|Attach|Kill)|vFile.(open|unlink|setfs)|qRcmd|QSetWork|QTSave"
)
RESUMES = re.compile(r"[cCsS?]|vCont(?!\?)")
_DOCUMENTS = ("threads", "libraries-svr4", "exec-file", "auxv", "siginfo", "features", "none")
_EDGES = (0, 1, 0xFFF, 0x1000, 1 << 31, 1 << 32, 1 << 47, 1 << 63, (1 << 64) - 1, 1 << 64)
_PATHS = ("scratch", "missing/file", "", "x" * 5000, "a\0b", "\xff<#$}")
_COMMANDS = ("help", "points", "threads", "patch list", "", "no such", "help \xff", "'")


class Generator:
    def __init__(self, random: Random, symbols: dict[str, int]) -> None:
        self._random = random
        self.pid = 0
        choice, below = random.choice, random.randrange
        self._fields: dict[str, Callable[[], object]] = {
            "small": lambda: below(40),
            "kind": lambda: below(6),
            "flag": lambda: below(2),
            "flags": lambda: choice([0, 1, 2, 0x202, 0x602, 0xA01, below(1 << 12)]),
            "length": lambda: choice(_EDGES) if below(50) == 0 else below(1 << below(10)),
            "code": lambda: symbols["lap"],
            "data": lambda: symbols["data"] + below(4096),
            "address": lambda: choice(
                [choice(_EDGES), symbols["lap"], symbols["data"] + below(99)]
            ),
            "word": lambda: random.randbytes(8).hex(),
            "bytes": lambda: random.randbytes(below(40)).hex(),
            "text": lambda: random.randbytes(below(12)).decode("latin-1"),
            "thread": self._thread,
            "expression": self._expression,
            "document": lambda: choice(_DOCUMENTS),
            "path": lambda: choice(_PATHS).encode("latin-1").hex(),
            "command": lambda: choice(_COMMANDS).encode("latin-1").hex(),
        }

    def __getitem__(self, field: str) -> str:
        value = self._fields[field]()
        return f"{value:x}" if isinstance(value, int) else str(value)

    def _thread(self) -> str:
        tid = self._random.choice([f"{self.pid:x}", f"{self.pid + 1:x}", "0", "-1", "7fffffff"])
        return self._random.choice([f"p{self.pid:x}.", f"p{self.pid:x}.", "p-1.", "p0.", ""]) + tid

    def _expression(self) -> str:
        """Constants and then operators, so that many get past the decoder."""
        below = self._random.randrange
        constants = bytes(byte for _ in range(4) for byte in (0x22, below(256)))
        code = constants + bytes(below(2, 0x35) for _ in range(below(4))) + b"\x27"
        return f"X{len(code):x},{code.hex()}"

    def packet(self) -> str:
        chance = self._random.random()
        if chance < 0.05:
            templates = _RESUMING if chance < 0.01 else _NEVER_MANGLED
            return self._random.choice(templates).format_map(self)
        text = self._random.choice(_HARMLESS).format_map(self)
        text = re.sub("[#$]", "}", self._mangled(text) if chance < 0.5 else text)
        return self.packet() if _OFF_LIMITS.match(text) else text

    def _mangled(self, text: str) -> str:
        random = self._random
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 1, 1, 3, len(text)])
        inserts = ["", ",", ";", ":", "-", "=", "}", "\0", "f" * 17, self["text"], text[start:]]
        return text[:start] + random.choice(inserts) + text[end:]
