"""A thread's restartable sequences: its area, and the critical section that it is in.

The kernel writes to the area when it schedules the thread, and kills the thread if that meets a
guard. It aborts a critical section at every stop, so a section can only be run as a whole.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.instructions import Access, InstructionSet
from stub.targets.linux.kernel import ptrace
from stub.targets.linux.tracee.registers import Registers
from stub.targets.linux.tracee.syscall import Reader
from stub.targets.spans import PAGE, span

_UNREGISTER = 1
_SECTION_POINTER = 8
# The version and flags, the start, the length, and the address of the abort handler.
DESCRIPTOR = struct.Struct("=4Q")
LONGEST_SECTION = 1 << 16


class Registration(NamedTuple):
    address: int
    length: int
    # It is None if the kernel does not show registrations, and the area is only a guess.
    signature: int | None

    @property
    def area(self) -> range:
        return span(self.address, self.length)


class Section(NamedTuple):
    descriptor: int
    code: range
    abort: int

    def exits(self, instructions: InstructionSet, read: Reader) -> list[int] | None:
        """Return where a thread can leave the section, or None if its code does not tell."""
        exits, pc = {self.code.stop, self.abort}, self.code.start
        while pc in self.code:
            flow = instructions.flow(read(pc, instructions.max_length), pc)
            if flow is None or flow.opaque:
                return None
            if flow.target is not None and flow.target not in self.code:
                exits.add(flow.target)
            pc += flow.length
        return sorted(exits)


class Rseq:
    """`call` is always a function that makes a system call in this thread."""

    def __init__(self, tid: int, arch: Architecture, registers: Registers, read: Reader) -> None:
        self._tid = tid
        self._arch = arch
        self._registers = registers
        self._read = read
        self.known: Registration | None = None
        self.suspended: Registration | None = None
        # The thread is in this section, which the kernel has forgotten because of a call of ours.
        self.owed_abort: Section | None = None

    def registration(self) -> Registration:
        """Unless it is `known`, the thread must be stopped."""
        if self.known is None:
            shown = ptrace.rseq_registration(self._tid)
            self.known = Registration(*shown) if shown else self._guess()
        return self.known

    def _guess(self) -> Registration:
        """Libraries keep the area among the thread-local data."""
        pointer = self._arch.tls.thread_pointer(self._registers.regset, self._registers.get)
        return Registration(pointer - PAGE, 2 * PAGE if pointer else 0, None)

    def may_have_moved(self) -> None:
        self.known = None

    def _pointer_address(self) -> int:
        address, _, signature = self.registration()
        return address + _SECTION_POINTER if address and signature is not None else 0

    def _section_at(self, pointer: bytes) -> Section | None:
        address = int.from_bytes(pointer, self._arch.byte_order)
        if not address or len(data := self._read(address, DESCRIPTOR.size)) < DESCRIPTOR.size:
            return None
        _, start, length, abort = DESCRIPTOR.unpack(data)
        return Section(address, span(start, length), abort) if length <= LONGEST_SECTION else None

    def current_section(self) -> Section | None:
        """Return the section that a stopped thread is in, and will abort when it is resumed."""
        place = self._pointer_address()
        section = self.owed_abort or (self._section_at(self._read(place, 8)) if place else None)
        return section if section and self._registers.pc in section.code else None

    def section_ahead(self, code: bytes, accesses: Sequence[Access]) -> Section | None:
        """Return the section that the instruction at the PC announces to the kernel."""
        place, registers = self._pointer_address(), self._registers
        if place and any(access.writes and access.address == place for access in accesses):
            store = self._arch.instructions.plain_store(code, registers.pc, registers.get_named)
            if store and (section := self._section_at(store.data)):
                return section if section.code.start == store.next_pc else None
        return None

    def owe_abort(self) -> None:
        """Call this before the thread runs anything of ours."""
        self.owed_abort = self.current_section()

    def pay_abort(self) -> None:
        section, self.owed_abort = self.owed_abort, None
        if section and self._registers.pc in section.code:
            self._registers.set_pc(section.abort)

    def suspend(self, call: Callable[..., int]) -> None:
        """Users of the area then see that rseq is unavailable, as on an older kernel."""
        address, length, signature = registration = self.registration()
        call("rseq", address, length, _UNREGISTER, signature)
        self.suspended, self.known = registration, None

    def restore(self, call: Callable[..., int]) -> None:
        if registration := self.suspended:
            call("rseq", registration.address, registration.length, 0, registration.signature)
            self.give_up()

    def give_up(self) -> None:
        self.suspended = self.known = None

    def inherit(self, parent: "Rseq") -> None:
        self.suspended = parent.suspended
