"""What one thread's instructions touch, found from its faults and by decoding its steps."""

from collections.abc import Sequence
from functools import cached_property
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

from stub.diagnostics import notify
from stub.targets.arch.instructions import Access
from stub.targets.linux.points.guarding.emulator import Emulator
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.layout import EVERY_RIGHT
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls.buffers import UPDATES, Claim
from stub.targets.linux.tracee import Tracee
from stub.targets.linux.tracee.handlers import SIGNAL_FRAME
from stub.targets.linux.tracee.rseq import Section
from stub.targets.spans import bounds, common, holding, span

_STEPS_TO_RETRY, _STEPS_TO_RESTART = 24, 200


class AccessTracker:
    def __init__(self, tracee: Tracee, installer: Installer, watches: Watches) -> None:
        self._tracee = tracee
        self._installer = installer
        self._watches = watches
        # So many steps are to be made without data triggers, each after decoding its accesses.
        self.decoded_steps = 0
        # The guarded addresses that the next instruction has faulted on.
        self._faults: tuple[int, ...] = ()
        # What the instruction that is being stepped touches, or None if that is unknown.
        self._expected: list[Access] | None = []
        # The critical section that this step runs as a whole, and the places where it can end.
        self.section: Section | None = None
        self.section_exits: list[int] | None = None
        self._guards_retired = 0
        # The address of the instruction that was last decoded for a step, and what it touches.
        self._stepped: tuple[int, Sequence[Access]] = (0, ())

    @cached_property
    def _emulator(self) -> Emulator:
        return Emulator(self._tracee, self._installer, self._watches)

    def on_resume(self) -> None:
        self._guards_retired = self._installer.guards_retired

    def on_stop(self) -> None:
        self._expected, self.section, self.section_exits = [], None, None
        self._stepped = (0, ())

    def retry_section(self) -> bool:
        """Return whether the thread has stopped in a critical section, which the kernel aborts.

        Step on, so that we see the program start the section again and can run it as a whole.
        """
        if section := self._tracee.rseq.current_section():
            self._installer.sections.note_in_use(section)
            self.decoded_steps = _STEPS_TO_RESTART
        return section is not None

    def fault_claims(self) -> list[Claim]:
        return [Claim(span(a, 1), EVERY_RIGHT) for a in self._faults] if self._faults else []

    def step_claims(self) -> list[Claim]:
        """Decode the instruction that the thread is about to step, and claim what that touches."""
        tracee, guards = self._tracee, self._installer.layout.guards
        if not (guards or self.decoded_steps) or tracee.goes_on_in_kernel():
            return []
        self._expected = self._decode()
        self._stepped = tracee.registers.pc, self._expected or ()
        claims = [Claim(span(tracee.registers.pc, tracee.arch.instructions.max_length), PROT_EXEC)]
        if self._expected is None:
            return claims + [Claim(each, UPDATES) for each in self._opened()]
        for address, length, reads, writes in self._expected:
            rights = (PROT_READ if reads else 0) | (PROT_WRITE if writes else 0)
            claims.append(Claim(span(address, length), rights))
        return claims

    def _decode(self) -> list[Access] | None:
        tracee, instructions = self._tracee, self._tracee.arch.instructions
        code = tracee.code_ahead()
        if instructions.is_store_exclusive(code):
            # A store-exclusive fails after a stop, and the program then tries its sequence again.
            # Step on, so that we see the sequence start and can run it as a whole.
            self.decoded_steps = _STEPS_TO_RETRY
            return []
        if self.retry_section():
            return []
        accesses = tracee.accesses_ahead(code)
        if accesses and (section := tracee.rseq.section_ahead(code, accesses)):
            self.section, self.section_exits = section, section.exits(instructions, tracee.read)
            return None
        targets = accesses and tracee.step_targets(code)
        if accesses and targets and max(targets) > tracee.registers.pc + instructions.max_length:
            # This load-exclusive is stepped together with its store.
            return [access._replace(writes=True) for access in accesses]
        return accesses

    def writes_ahead(self) -> list[range]:
        """Return the bytes under guards that the next step will be compared on."""
        if self._expected is None:
            written = self._opened()
        else:
            written = [span(each.address, each.length) for each in self._expected if each.writes]
        touched = ((r, each) for each in written for r in self._watches.touching(each))
        return [
            common(record.span, each) for record, each in touched if not record.service.triggers
        ]

    def _opened(self) -> list[range]:
        closed = self._installer.space.closed_guards
        return [bounds(each) for each in self._installer.layout.guards if each not in closed]

    def guarded_argument(self) -> int:
        """The kernel runs x86's vsyscall page itself, and sends a bare SIGSEGV if that fails."""
        tracee, guards = self._tracee, self._installer.layout.guards
        if not guards or tracee.registers.pc < tracee.arch.user_limit:
            return 0
        pointers = map(tracee.registers.get, tracee.arch.linkage.arguments[:2])
        return next((p for p in pointers if holding(guards, p) and p not in self._faults), 0)

    def hits_ahead(self) -> list[Hit]:
        return self._watches.before(self._expected or ())

    def decode_instead_of_trigger(self) -> bool:
        """A data trigger has fired. Return whether a decoded step will find the hits instead.

        A trigger that stops a thread before the access does not say exactly what it will touch.
        """
        if not self._tracee.arch.triggers.stops_before_access or self._decode() is None:
            return False
        self.decoded_steps = max(self.decoded_steps, 1)
        return True

    def guess_fault_address(self) -> int:
        """Return a guarded address that the next instruction needs and has not faulted on yet."""
        guards, tried = self._installer.layout.guards, self._faults
        guarded = (each.address for each in self._decode() or () if holding(guards, each.address))
        return next((each for each in guarded if each not in tried), self._tracee.registers.pc)

    def is_guard_fault(self, address: int) -> bool:
        """A fault is the program's own if it comes again in a step with the guard open."""
        if holding(self._installer.layout.guards, address) is None:
            return self._guards_retired != self._installer.guards_retired
        return not (address in self._faults and self._tracee.plan.mode.steps)

    def note_fault(self, address: int) -> None:
        if address not in self._faults and holding(self._installer.layout.guards, address):
            self._faults += (address,)

    def note_programs_fault(self, address: int) -> None:
        if address in self._faults:
            self._faults = ()

    def emulate(self, address: int) -> list[Hit] | None:
        """Run the instruction that has faulted on an address. Return None if it must be stepped."""
        hits = None if self.retry_section() else self._emulator.run(address)
        if hits is not None:
            self._faults = ()
        return hits

    def hurry_repeat(self) -> list[Hit] | None:
        """After a step that has not finished its instruction, do the repeats that hit nothing."""
        pc, accesses = self._stepped
        is_unfinished = accesses and pc == self._tracee.registers.pc
        return self._emulator.hurry(accesses) if is_unfinished else None

    def step_ended(self) -> list[Hit]:
        """Return the guarded watchpoints that the thread's instruction has hit."""
        accesses, self._expected = self._expected, []
        has_ended = self.section and self._tracee.registers.pc != self.section.abort
        self.decoded_steps = 0 if has_ended else max(0, self.decoded_steps - 1)
        if not self.decoded_steps:
            self._faults = ()
        if accesses is None:
            return self._hits_of_unknown()
        return self._watches.after(accesses) if accesses else []

    def _hits_of_unknown(self) -> list[Hit]:
        """Code whose addresses we cannot compute may have touched any guard that was open."""
        opened = self._opened()
        guarded = [each for each in self._installer.table.watches if not each.service.triggers]
        hits = self._watches.changes(opened, among=guarded)
        reads = self._watches.after([Access(each.start, len(each), True, False) for each in opened])
        reads = [hit for hit in reads if all(hit.record is not other.record for other in hits)]
        for hit in reads:
            notify(f"what just ran has unknown operands, and may not have read {hit.address:#x}")
        return hits + reads

    def handler_entered(self) -> list[Hit]:
        """Return the watchpoints that the kernel has overwritten with a signal frame."""
        self._faults = ()
        return self._watches.changes([span(self._tracee.registers.sp, SIGNAL_FRAME)])
