"""A pad's code before it has an address. Every instruction carries its origin."""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Origin

# Within the reach of every branch to a label, on every CPU.
MAX_SIZE = 32768
_LITERAL_SIZE = 8


class Label:
    """A place in the pad."""

    offset: int


class _Link(NamedTuple):
    offset: int
    target: Label | int
    encode: Callable[[int], bytes]
    reach: range | None
    is_branch: bool


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def aligned(span: range, alignment: int) -> range:
    return range(span.start + -span.start % alignment, span.stop, alignment)


def word(value: int) -> bytes:
    """The low 32 bits."""
    return (value % (1 << 32)).to_bytes(4, "little")


def signed_range(bits: int) -> range:
    return range(-1 << bits - 1, 1 << bits - 1)


class Listing:
    def __init__(self, arch: Architecture, site: int) -> None:
        self.arch = arch
        self.site = site
        # That of the instructions to come.
        self.origin = Origin(site)
        # Both hold offsets in the pad.
        self.origins: dict[int, Origin] = {}
        self.copies: dict[int, int] = {}
        self._code = bytearray()
        self._links: list[_Link] = []
        self._literals: list[tuple[Label, int]] = []

    def __len__(self) -> int:
        return len(self._code)

    def register_name(self, number: int) -> str:
        return self.arch.register_file.registers[number].name

    def emit(self, *instructions: bytes) -> None:
        for instruction in instructions:
            self.origins[len(self)] = self.origin
            self._code += instruction
        if len(self) > MAX_SIZE:
            raise NoPad(f"the condition needs more than {MAX_SIZE} bytes of code")

    def link(
        self,
        target: Label | int,
        encode: Callable[[int], bytes],
        reach: range | None = None,
        *,
        is_branch: bool = False,
    ) -> None:
        """Add an instruction that depends on the distance from its first byte to `target`."""
        self._links.append(_Link(len(self), target, encode, reach, is_branch))
        self.emit(encode(0))

    def place(self, label: Label) -> None:
        label.offset = len(self)

    def literal(self, value: int) -> Label:
        """A word of data after the code."""
        label = Label()
        self._literals.append((label, value))
        return label

    def begin_copy(self, pc: int) -> None:
        self.copies[pc] = len(self)
        self.origin = Origin(pc)

    def arrive(self, pc: int) -> None:
        """The copied instruction has had its effect, and the program is bound for `pc`."""
        self.origin = Origin(pc, testing=pc == self.site)

    def finish(self, overwritten: range) -> None:
        """Lay out the data, and lead branches into the patch to the copies instead."""
        for label, value in self._literals:
            self._code += bytes(-len(self) % _LITERAL_SIZE)
            self.place(label)
            self._code += (value % (1 << 8 * _LITERAL_SIZE)).to_bytes(_LITERAL_SIZE, "little")
        for index, link in enumerate(self._links):
            if link.is_branch and isinstance(link.target, int) and link.target in overwritten[1:]:
                self._links[index] = link._replace(target=self._copy_of(link.target))

    def window(self) -> range:
        """The addresses for the pad from which it reaches all that it refers to."""
        window = range(self.arch.user_limit - len(self) + 1)
        for offset, target, _, reach, _ in self._links:
            if reach and isinstance(target, int):
                level = target - offset
                window = overlap(window, range(level - reach[-1], level - reach[0] + 1))
        return window

    def assemble(self, address: int) -> bytes:
        code = self._code.copy()
        for offset, target, encode, _, _ in self._links:
            place = target.offset if isinstance(target, Label) else target - address
            instruction = encode(place - offset)
            code[offset : offset + len(instruction)] = instruction
        return bytes(code)

    def _copy_of(self, pc: int) -> Label:
        if pc not in self.copies:
            raise NoPad(f"a branch leads into the middle of an instruction, at {pc:#x}")
        label = Label()
        label.offset = self.copies[pc]
        return label
