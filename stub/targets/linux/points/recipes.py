"""What the pads of breakpoints do. The compiler is imported when the first is built."""

from dataclasses import dataclass

from stub.targets.arch import Architecture
from stub.targets.arch.pads import Site
from stub.targets.bytecode.decode import decode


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
