"""Copies of a system call's buffers, so that guards can stay closed while the call blocks."""

import re
from collections.abc import Callable, Sequence
from mmap import PROT_WRITE

from stub.targets.formats.maps import Region
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.syscalls.buffers import Buffer, Buffers
from stub.targets.linux.tracee import Call, Tracee
from stub.targets.linux.tracee.syscall import ERESTART_RESTARTBLOCK, ERESTARTNOHAND
from stub.targets.spans import PAGE, allows, overlapping

_LARGEST = 1 << 24


def copy_buffers(injector: Injector, tracee: Tracee, buffers: Buffers) -> "BufferCopies | None":
    """Return None unless the call would do with copies exactly what it does without."""
    space = injector.space
    if not (_can_copy(buffers, space.regions()) and injector.confinement.allows_calls(tracee)):
        return None
    contents = [space.read(buffer.claim.span.start, len(buffer.claim.span)) for buffer in buffers]
    if sum(map(len, contents)) < sum(len(buffer.claim.span) for buffer in buffers):
        return None  # The page is beyond the end of its file, or waits for a userfaultfd.
    room = sum(len(content) + 2 * PAGE for content in contents)
    if (block := injector.scratch.take_free(room)) is None:
        try:
            with injector.borrow(tracee) as remote:
                block = injector.scratch.take(remote, room)
        except CallFailed:  # The program's limits leave no room.
            return None
    return BufferCopies(injector, tracee, block, dict(zip(buffers, contents, strict=True)))


def _can_copy(buffers: Buffers, regions: Sequence[Region]) -> bool:
    """A buffer that the program itself may not use must still make the call fail."""
    if not 0 < sum(b.claim.span.stop - b.claim.span.start for b in buffers) <= _LARGEST:
        return False
    # /proc cannot write through a guard on a shared page, and a read could disturb a device.
    shared = (r.shared for buffer in buffers for r in overlapping(regions, buffer.claim.span))
    return not any(shared) and all(allows(regions, *buffer.claim) for buffer in buffers)


class BufferCopies:
    def __init__(
        self, injector: Injector, tracee: Tracee, block: int, contents: dict[Buffer, bytes]
    ) -> None:
        self._injector = injector
        self._tracee = tracee
        self._block = block
        self._contents = contents
        self._copies: list[tuple[Buffer, int, bytes]] = []

    def redirect(self, call: Call) -> None:
        """Make the thread, which is entering the call, use the copies."""
        places = self._fill_block()
        arguments = list(call.arguments)
        for buffer, place in places.items():
            if buffer.argument is not None:
                arguments[buffer.argument] = place
        read = self._injector.space.memory.read
        written = [buffer for buffer in places if buffer.claim.rights & PROT_WRITE]
        self._copies = [(b, places[b], read(places[b], len(b.claim.span))) for b in written]
        with self._injector.borrow(self._tracee) as remote:
            remote.replace_own_call(call._replace(arguments=tuple(arguments)))

    def _fill_block(self) -> dict[Buffer, int]:
        space, free = self._injector.space, self._block
        places: dict[Buffer, int] = {}
        for buffer, content in self._contents.items():
            # O_DIRECT needs the same alignment.
            place = free + (buffer.claim.span.start - free) % PAGE
            space.memory.write(place, content)
            for parent, parent_place in places.items():
                if buffer.stored_at and buffer.stored_at in parent.claim.span:
                    offset = parent.claim.span.index(buffer.stored_at)
                    pointer = place.to_bytes(space.arch.word_size, space.arch.byte_order)
                    space.memory.write(parent_place + offset, pointer)
            places[buffer], free = place, place + len(content)
        return places

    def finish(self, store: Callable[[int, bytes], None]) -> None:
        """At the call's exit, copy back what the kernel has changed."""
        left = max(0, self._tracee.syscall_result() or 0)
        for buffer, place, before in self._copies:
            after = self._injector.space.memory.read(place, len(before))
            if buffer.unit:
                runs = [(0, min(left * buffer.unit, len(after)))]
                left -= runs[0][1] // buffer.unit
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
        for buffer in self._contents:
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
