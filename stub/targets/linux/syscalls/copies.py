"""Copies of a system call's buffers, so that guards can stay closed while the call blocks."""

import re
from collections.abc import Callable, Sequence
from mmap import PROT_WRITE

from stub.targets.formats.maps import Region
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.inject.remote import RemoteSyscalls
from stub.targets.linux.syscalls.buffers import Buffer, Buffers
from stub.targets.linux.tracee import Call
from stub.targets.linux.tracee.syscall import ERESTART_RESTARTBLOCK, ERESTARTNOHAND
from stub.targets.spans import PAGE, allows

_LARGEST = 1 << 24


def can_copy(buffers: Buffers, regions: Sequence[Region]) -> bool:
    """A buffer that the program itself may not use must still make the call fail."""
    sizes = [b.claim.span.stop - b.claim.span.start for b in buffers]
    return 0 < sum(sizes) <= _LARGEST and all(allows(regions, *b.claim) for b in buffers)


class BufferCopies:
    def __init__(self, injector: Injector, remote: RemoteSyscalls, buffers: Buffers) -> None:
        self._injector = injector
        self._tracee = remote.tracee
        self._buffers = buffers
        room = sum(len(buffer.claim.span) + 2 * PAGE for buffer in buffers)
        self._block = injector.scratch.take(remote, room)
        self._copies: list[tuple[Buffer, int, bytes]] = []

    def redirected(self, call: Call) -> Call:
        """Make the copies, and return the call that uses them."""
        space, arguments = self._injector.space, list(call.arguments)
        places: list[int] = []
        free = self._block
        for buffer in self._buffers:
            original = buffer.claim.span
            place = free + (original.start - free) % PAGE  # O_DIRECT needs the same alignment.
            space.memory.write(place, space.read(original.start, len(original)))
            if buffer.argument is not None:
                arguments[buffer.argument] = place
            for parent, parent_place in zip(self._buffers, places, strict=False):
                if buffer.stored_at and buffer.stored_at in parent.claim.span:
                    offset = parent.claim.span.index(buffer.stored_at)
                    pointer = place.to_bytes(space.arch.word_size, space.arch.byte_order)
                    space.memory.write(parent_place + offset, pointer)
            places.append(place)
            free = place + len(original)
        self._copies = [
            (buffer, place, space.memory.read(place, len(buffer.claim.span)))
            for buffer, place in zip(self._buffers, places, strict=True)
            if buffer.claim.rights & PROT_WRITE
        ]
        return call._replace(arguments=tuple(arguments))

    def finish(self, store: Callable[[int, bytes], None]) -> None:
        """At the call's exit, copy back what the kernel has changed."""
        left = max(0, self._tracee.syscall_result() or 0)
        for buffer, place, before in self._copies:
            after = self._injector.space.memory.read(place, len(before))
            if buffer.counted:
                runs = [(0, min(left, len(after)))]
                left -= runs[0][1]
            else:
                runs = _changed_runs(before, after)
            for start, end in runs:
                store(buffer.claim.span.start + start, after[start:end])
        self._restore_arguments()
        self.abandon()

    def _restore_arguments(self) -> None:
        tracee, abi = self._tracee, self._tracee.arch.syscalls
        # The kernel would resume with the addresses of the copies, so start the call afresh.
        if tracee.syscall_result() == -ERESTART_RESTARTBLOCK:
            tracee.set_syscall_result(-ERESTARTNOHAND)
        restarts = tracee.will_restart_syscall()
        if restarts and abi.rewinds_before_stop:
            # By that stop the kernel has put the first argument back, and we can change it.
            self._injector.remote(tracee).reach_event_stop()
        for buffer in self._buffers:
            register = None if buffer.argument is None else abi.arguments[buffer.argument]
            if register and (restarts or register is not abi.result):
                tracee.registers.set(register, buffer.claim.span.start)

    def abandon(self) -> None:
        self._injector.scratch.give_back(self._block)


def _changed_runs(before: bytes, after: bytes) -> list[tuple[int, int]]:
    """Find exactly where two copies differ. Other threads may have changed the bytes between."""
    difference = int.from_bytes(before, "little") ^ int.from_bytes(after, "little")
    runs = re.finditer(rb"[^\0]+", difference.to_bytes(len(after), "little"))
    return [run.span() for run in runs]
