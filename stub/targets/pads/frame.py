"""Where a pad keeps the program's registers while it works."""

from collections.abc import Sequence

from stub.targets.arch.pads import NoPad, Origin
from stub.targets.pads.backend import Emitter
from stub.targets.pads.listing import Listing

_WORD = 8
_STACK_ALIGNMENT = 16


class Frame:
    """On the thread's own stack, below the red zone, so that threads and handlers share a pad."""

    def __init__(
        self, listing: Listing, emitter: Emitter, slots: Sequence[int], red_zone: int
    ) -> None:
        self._listing = listing
        self._emitter = emitter
        self._offsets = {r: _WORD * n for n, r in enumerate((*emitter.scratch, *slots))}
        self._flags_offset = _WORD * len(self._offsets)
        size = self._flags_offset + _WORD + red_zone
        self._size = size + -size % _STACK_ALIGNMENT
        self._outside = self._inside = Origin(listing.site, testing=True)

    def enter(self) -> None:
        listing, emitter = self._listing, self._emitter
        listing.origin = self._outside
        emitter.move_stack(-self._size)
        listing.origin = listing.origin._replace(pushed=self._size)
        for register, offset in self._offsets.items():
            emitter.save(register, offset)
        saved = tuple(
            (listing.register_name(emitter.general.index(register)), offset)
            for register, offset in self._offsets.items()
        )
        listing.origin = listing.origin._replace(saved=saved)
        flags = emitter.save_flags(self._flags_offset)
        listing.origin = self._inside = listing.origin._replace(flags=flags)

    def leave(self, done: bool = False) -> None:
        self._listing.origin = self._inside._replace(done=done)
        self._emitter.restore_flags(self._flags_offset)
        for register, offset in self._offsets.items():
            self._emitter.restore(register, offset)
        self._emitter.move_stack(self._size)
        self._listing.origin = self._outside._replace(done=done)

    def read(self, target: int, number: int) -> None:
        """Fetch the value that the register with gdb's `number` had at the site."""
        arch, emitter = self._listing.arch, self._emitter
        registers = arch.register_file.registers
        if number >= len(registers):
            raise NoPad(f"the condition reads register {number}, which does not exist")
        if registers[number] == arch.pc:
            emitter.constant(target, self._listing.site)
        elif registers[number] == arch.sp:
            emitter.stack_address(target, self._size)
        elif number >= len(emitter.general):
            raise NoPad(f"the condition reads ${registers[number].name}, not a general register")
        elif (register := emitter.general[number]) in self._offsets:
            emitter.restore(target, self._offsets[register])
        else:
            emitter.move(target, register)
