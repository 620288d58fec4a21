"""What the pads of breakpoints do. The compiler is imported when the first is built."""

from dataclasses import dataclass
from typing import Protocol

from stub.targets.arch import Architecture
from stub.targets.arch.pads import Site
from stub.targets.bytecode.decode import decode
from stub.targets.tracing.plans import Plan


class Recipe(Protocol):
    """What a pad is to do. Equal recipes give the same code, so one serves as a key."""

    def examine(self, arch: Architecture, address: int, code: bytes) -> Site: ...


@dataclass(frozen=True, slots=True)
class Conditions:
    codes: tuple[bytes, ...]

    def examine(self, arch: Architecture, address: int, code: bytes) -> Site:
        from stub.targets.pads import examine

        return examine(arch, address, code, [decode(each) for each in self.codes])


@dataclass(frozen=True, slots=True)
class Detour:
    def examine(self, arch: Architecture, address: int, code: bytes) -> Site:
        from stub.targets.pads import examine_detour

        return examine_detour(arch, address, code)


@dataclass(frozen=True, slots=True)
class Tracing:
    plan: Plan

    def examine(self, arch: Architecture, address: int, code: bytes) -> Site:
        from stub.targets.pads import examine_plan

        return examine_plan(arch, address, code, self.plan)
