"""Copies of a system call's buffers, so that guards can stay closed while the call blocks."""

import re
from collections.abc import Sequence
from mmap import PROT_WRITE

from stub.targets.linux.injection import Injector
from stub.targets.linux.points.buffers import Buffer
from stub.targets.linux.thread import ERESTART_RESTARTBLOCK, ERESTARTNOHAND, Call, LinuxThread
from stub.targets.spans import PAGE, allows

_LARGEST = 1 << 24


def can_bounce(thread: LinuxThread, buffers: Sequence[Buffer]) -> bool:
    """A buffer that the program itself may not use must still make the call fail."""
    sizes = [b.claim.span.stop - b.claim.span.start for b in buffers]
    regions = thread.process.space.regions()
    return 0 < sum(sizes) <= _LARGEST and all(allows(regions, *b.claim) for b in buffers)


class Bounce:
    def __init__(self, injector: Injector, buffers: Sequence[Buffer]) -> None:
        self._thread = injector.thread
        self._space = self._thread.process.space
        self._buffers = buffers
        room = sum(len(buffer.claim.span) + 2 * PAGE for buffer in buffers)
        self._block = self._space.scratch.take(injector, room)
        self._copies: list[tuple[Buffer, int, bytes]] = []

    def redirected(self, call: Call) -> Call:
        """Make the copies, and return the call that uses them."""
        arch, memory, arguments = self._space.arch, self._space.memory, list(call.arguments)
        places: list[int] = []
        free = self._block
        for buffer in self._buffers:
            original = buffer.claim.span
            place = free + (original.start - free) % PAGE  # O_DIRECT minds the alignment
            memory.write(place, self._space.read(original.start, len(original)))
            if buffer.argument is not None:
                arguments[buffer.argument] = place
            for parent, parent_place in zip(self._buffers, places, strict=False):
                if buffer.stored_at and buffer.stored_at in parent.claim.span:
                    offset = parent.claim.span.index(buffer.stored_at)
                    pointer = place.to_bytes(arch.word_size, arch.byte_order)
                    memory.write(parent_place + offset, pointer)
            places.append(place)
            free = place + len(original)
        self._copies = [
            (buffer, place, memory.read(place, len(buffer.claim.span)))
            for buffer, place in zip(self._buffers, places, strict=True)
            if buffer.claim.rights & PROT_WRITE
        ]
        return call._replace(arguments=tuple(arguments))

    def finish(self) -> None:
        """At the call's exit: copy back what the kernel changed, and restore the arguments."""
        thread, abi = self._thread, self._thread.process.arch.syscalls
        left = max(0, thread.call_result() or 0)
        for buffer, place, before in self._copies:
            after = self._space.memory.read(place, len(before))
            runs = [(0, min(left, len(after)))] if buffer.counted else _changed_runs(before, after)
            left -= runs[0][1] if buffer.counted else 0
            for start, end in runs:
                self._space.store(buffer.claim.span.start + start, after[start:end])
        # The kernel would resume with the addresses of the copies, so start the call afresh.
        if thread.call_result() == -ERESTART_RESTARTBLOCK:
            thread.set(abi.result, -ERESTARTNOHAND)
        restarts = thread.will_restart_call()
        if restarts and abi.rewinds_before_stop:
            Injector(thread).reach_pause()  # by when the kernel has put the first argument back
        for buffer in self._buffers:
            register = None if buffer.argument is None else abi.arguments[buffer.argument]
            if register and (restarts or register is not abi.result):
                thread.set(register, buffer.claim.span.start)
        self.abandon()

    def abandon(self) -> None:
        self._space.scratch.give_back(self._block)


def _changed_runs(before: bytes, after: bytes) -> list[tuple[int, int]]:
    """Exactly where the two differ: the bytes between may be other threads', or our pointers."""
    difference = int.from_bytes(before, "little") ^ int.from_bytes(after, "little")
    return [
        run.span() for run in re.finditer(rb"[^\0]+", difference.to_bytes(len(after), "little"))
    ]
