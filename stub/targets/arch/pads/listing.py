"""A pad's code before it has an address, with how to roll back from each instruction."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stub.targets.arch.pads import NoPad, Origin
from stub.targets.bits import low_bits
from stub.targets.spans import common

# In a pad no larger than this, every branch to a label is in reach on every CPU.
MAX_SIZE = 32768
_LITERAL_SIZE = 8

# Encodes an instruction, given the distance from its first byte to what it refers to.
_Encoder = Callable[[int], bytes]
# The distances that an instruction can span, or None for all.
_Reach = range | None


class Label:
    """A place in the pad."""

    offset: int


class JumpForm(NamedTuple):
    """A CPU's jump that changes no register. It leads into a pad, and is used inside it too."""

    encode: _Encoder
    reach: _Reach


class _Link(NamedTuple):
    offset: int
    target: Label | int
    encode: _Encoder
    reach: _Reach
    is_branch: bool


class Listing:
    def __init__(self, site: int, word_size: int, names: Sequence[str], jump: JumpForm) -> None:
        self.site = site
        self.word_size = word_size
        # The names of the registers, in gdb's order.
        self.names = names
        self._jump = jump
        # This is recorded for each instruction that is added from now on.
        self.origin = Origin(site)
        # These are as in `Pad`, but with offsets in the pad in place of its addresses.
        self.origins: dict[int, Origin] = {}
        self.copies: dict[int, int] = {}
        self._code = bytearray()
        self._links: list[_Link] = []
        self._literals: list[tuple[Label, int]] = []

    def __len__(self) -> int:
        return len(self._code)

    def emit(self, *instructions: bytes) -> None:
        for instruction in instructions:
            self.origins[len(self)] = self.origin
            self._code += instruction
        if len(self) > MAX_SIZE:
            raise NoPad(f"the condition needs more than {MAX_SIZE} bytes of code")

    def link(
        self, target: Label | int, encode: _Encoder, reach: _Reach = None, is_branch: bool = False
    ) -> None:
        """Add an instruction that depends on the distance from its first byte to `target`."""
        self._links.append(_Link(len(self), target, encode, reach, is_branch))
        self.emit(encode(0))

    def jump(self, target: Label | int) -> None:
        self.link(target, *self._jump, is_branch=True)

    def place(self, label: Label) -> None:
        label.offset = len(self)

    def literal(self, value: int) -> Label:
        """Reserve a word of data after the code, and return its label."""
        label = Label()
        self._literals.append((label, value))
        return label

    def splice(self, code: bytes, origins: Mapping[int, Origin]) -> None:
        """Add finished code. Each of its origins holds from its offset up to the next."""
        self.origins.update({len(self) + offset: origin for offset, origin in origins.items()})
        self._code += code

    def begin_copy(self, pc: int) -> None:
        self.copies[pc] = len(self)
        self.origin = Origin(pc)

    def leave(self, pc: int) -> None:
        """Jump to `pc` in the program. The copied instruction has had its whole effect by now."""
        self.origin = Origin(pc, testing=pc == self.site)
        self.jump(pc)

    def leave_if_taken(self, next_pc: int, target: int) -> None:
        """Follow the copy of a short branch, which skips one jump if it is taken."""
        self.origin = Origin(next_pc, testing=next_pc == self.site)
        self.jump(onward := Label())
        self.leave(target)
        self.place(onward)

    def redirect(self, target: int, label: Label) -> None:
        """Make the branches to an address, of those added so far, go to a label."""
        for index, link in enumerate(self._links):
            if link.is_branch and link.target == target:
                self._links[index] = link._replace(target=label)

    def finish(self, overwritten: range) -> None:
        """Add the literals, and redirect branches to overwritten instructions to their copies."""
        for label, value in self._literals:
            self._code += bytes(-len(self) % _LITERAL_SIZE)
            self.place(label)
            self._code += low_bits(value, 64).to_bytes(_LITERAL_SIZE, "little")
        for index, link in enumerate(self._links):
            if link.is_branch and isinstance(link.target, int) and link.target in overwritten[1:]:
                self._links[index] = link._replace(target=self._copy_of(link.target))

    def window(self, limit: int) -> range:
        """The addresses below `limit` from which the pad can reach everything that it uses."""
        window = range(limit - len(self) + 1)
        for offset, target, _, reach, _ in self._links:
            if reach and isinstance(target, int):
                level = target - offset
                window = common(window, range(level - reach[-1], level - reach[0] + 1))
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
