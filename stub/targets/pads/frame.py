"""Where a pad keeps the program's registers while it works."""

from collections.abc import Sequence

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Origin, backend

_WORD = 8
_STACK_ALIGNMENT = 16


class Frame:
    """It lies on the thread's stack, below the red zone, so any thread or handler can use a pad."""

    def __init__(self, arch: Architecture, emitter: backend.Emitter, slots: Sequence[int]) -> None:
        self.arch = arch
        self.emitter = emitter
        self._offsets = {r: _WORD * n for n, r in enumerate((*emitter.scratch, *slots))}
        self._flags_offset = _WORD * len(self._offsets)
        size = self._flags_offset + _WORD + arch.red_zone
        self._size = size + -size % _STACK_ALIGNMENT
        self._outside = self._inside = Origin(emitter.listing.site, testing=True)

    def enter(self) -> None:
        listing, emitter = self.emitter.listing, self.emitter
        listing.origin = self._outside
        emitter.stack_address(emitter.sp, -self._size)
        listing.origin = listing.origin._replace(pushed=self._size)
        for register, offset in self._offsets.items():
            emitter.save(register, offset)
        saved = tuple((emitter.name(r), offset) for r, offset in self._offsets.items())
        listing.origin = listing.origin._replace(saved=saved)
        flags = emitter.save_flags(self._flags_offset)
        listing.origin = self._inside = listing.origin._replace(flags=flags)

    def leave(self, done: bool = False) -> None:
        self.emitter.listing.origin = self._inside._replace(done=done)
        self.emitter.restore_flags(self._flags_offset)
        for register, offset in self._offsets.items():
            self.emitter.restore(register, offset)
        self.emitter.stack_address(self.emitter.sp, self._size)
        self.emitter.listing.origin = self._outside._replace(done=done)

    def read(self, target: int, number: int) -> None:
        """Fetch the value that the register with gdb's `number` had at the site."""
        arch, emitter = self.arch, self.emitter
        registers = arch.register_file.registers
        if number >= len(registers):
            raise NoPad(f"the condition reads register {number}, which does not exist")
        if registers[number] == arch.pc:
            emitter.constant(target, self.emitter.listing.site)
        elif registers[number] == arch.sp:
            emitter.stack_address(target, self._size)
        elif number >= len(emitter.general):
            raise NoPad(f"the condition reads ${registers[number].name}, not a general register")
        elif (register := emitter.general[number]) in self._offsets:
            emitter.restore(target, self._offsets[register])
        else:
            emitter.move(target, register)
