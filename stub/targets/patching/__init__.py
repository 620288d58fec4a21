"""Live patching: redirecting a process's functions to those of a library, and back."""

from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.abilities import StoppedProcess
from stub.targets.api.target import Process, Thread

Stopped = StoppedProcess[Process, Thread]


class Choice(NamedTuple):
    """`NAME`, or `NAME@ADDRESS` for one of several functions of that name."""

    name: str
    address: int | None

    @classmethod
    def parse(cls, text: str) -> "Choice":
        name, at, address = text.partition("@")
        if not name:
            raise TargetError(f"'{text}' lacks the function's name: write NAME@ADDRESS")
        try:
            return cls(name, int(address, 16) if at else None)
        except ValueError:
            raise TargetError(f"'{address}' in '{text}' is not a hexadecimal address") from None

    def matches(self, name: str, address: int) -> bool:
        return name == self.name and self.address in (None, address)

    def __str__(self) -> str:
        return self.name if self.address is None else f"{self.name}@{self.address:#x}"
