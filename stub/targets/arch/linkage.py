"""How a CPU calls a function, and how a live patch redirects one function to another."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stub.targets.arch.registers import Register


class Linkage(NamedTuple):
    # `e_machine` in the header of an ELF file.
    machine: int
    # The registers that take a function's first arguments. The others go on the stack.
    arguments: tuple[Register, ...]
    # The register that takes the return address, or None if that goes on the stack.
    link: Register | None
    # The shortest code for a jump from one address to another, at a function's entry.
    # It branches once, and changes only registers that no call preserves or passes anything in.
    jump: Callable[[int, int], bytes]
    # The shortest form of that jump reaches at least this many bytes in both directions.
    near_reach: int
    # Maps each instruction that marks a valid target of indirect calls to the one to put there.
    landings: Mapping[bytes, bytes]
    # Bits of a status register that must be clear when a function is entered.
    cleared: tuple[Register, int] | None = None
    # The bits of a saved return address that are not a pointer-authentication signature.
    address_mask: int = (1 << 64) - 1

    def landing(self, code: bytes) -> bytes:
        """What must precede a jump that overwrites the function which starts with `code`."""
        return next((new for old, new in self.landings.items() if code.startswith(old)), b"")
