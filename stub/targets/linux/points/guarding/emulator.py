"""Runs for a thread the instruction that has faulted on a guard, which stays closed.

That saves the five stops of an opening, a step and a closing. The instructions that follow are run
too while they keep using the guarded pages, since each of those would be another fault.

/proc ignores page rights and protection keys. So we touch only memory that the CPU has just shown
to be the thread's to use: the guard, and the pages of a repeating instruction's latest step.
"""

from collections.abc import Sequence
from contextlib import suppress
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

from stub.targets import TargetError
from stub.targets.arch.instructions import Access, Effect, NotEmulated
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.layout import Layout
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.tracee import Guard, Tracee
from stub.targets.spans import PAGE, bounds, holding, overlapping, pages, span

# A run ends after so many instructions, or so many in a row that do not use the guarded pages.
_LONGEST_RUN, _LONGEST_GAP = 1000, 8
# After a run from one address has saved nothing so many times, it is tried only now and then.
_VAIN_RUNS, _RETRY_EVERY, _REMEMBERED = 2, 64, 4096


class Emulator:
    def __init__(self, tracee: Tracee, installer: Installer, watches: Watches) -> None:
        self._tracee = tracee
        self._installer = installer
        self._space = installer.space
        self._watches = watches
        self._instructions = tracee.arch.instructions
        # The memory that the fault in hand lets us read, and write.
        self._readable: list[range] = []
        self._writable: list[range] = []
        # Whether no other thread can see that memory while we write to it.
        self._is_unseen = False
        # A repeating instruction does up to so many bytes at once.
        self._stride = PAGE
        self._vain_runs: dict[int, int] = {}
        # Whether any guard of this layout is on code, and whether each is in a private mapping.
        self._layout = Layout()
        self._guards_code = False
        self._private: dict[Guard, bool] = {}

    def run(self, address: int) -> list[Hit] | None:
        """An address has faulted. Return the hits, or None if the thread has to be stepped."""
        tracee, pc = self._tracee, self._tracee.registers.pc
        if not self._allow_guard(address):
            return None
        runs_freely = tracee.plan.mode.runs_freely
        try:
            effect = self._effect(tracee.read(pc, self._instructions.max_length), pc)
            if not effect.accesses or (effect.repeats and not (runs_freely and self._is_clear(pc))):
                return None
            hits = self._carry_out(effect)
        except NotEmulated:
            return None
        if hits or not (runs_freely and self._is_worth_going_on(pc, effect)):
            return hits
        if not effect.data:  # A protection key may allow the load and forbid stores.
            self._writable = []
        return self._go_on(pc)

    def hurry(self, stepped: Sequence[Access]) -> list[Hit] | None:
        """Go on repeating in the pages that a step has just touched. Return None if we cannot."""
        registers, pc = self._tracee.registers, self._tracee.registers.pc
        if not (self._is_clear(pc) and self._allow_pages(stepped)):
            return None
        code, hits = self._tracee.read(pc, self._instructions.max_length), None
        self._hold_other_threads()
        with suppress(NotEmulated):
            for _ in range(_LONGEST_RUN):
                effect = self._longest_stride(code, pc) if registers.pc == pc else None
                if not (effect and effect.repeats) or (hits := self._carry_out(effect)):
                    break
        return hits

    def _hold_other_threads(self) -> None:
        """Our write need not be atomic, so no other thread may be looking."""
        if self._space.tracer.running:
            self._space.stop_user_code()
        self._is_unseen = True

    # What may be touched

    def _allow_guard(self, address: int) -> bool:
        registers, guards = self._tracee.registers, self._installer.layout.guards
        guard = holding(guards, address)
        # While the guard is closed, neither another thread nor the kernel can write there.
        if guard is None or guard not in self._space.closed_guards or not self._is_private(guard):
            return False
        if self._guards_code and self._is_guarded_code(registers.pc):
            return False  # The instruction may have a breakpoint that has yet to have its turn.
        whole = [bounds(guard)]
        self._readable = whole if guard.protection & PROT_READ else []
        self._writable = whole if guard.protection & PROT_WRITE else []
        self._is_unseen, self._stride = bool(guard.denied & PROT_READ), PAGE
        return self._instructions.can_emulate(registers.get_named)

    def _is_guarded_code(self, pc: int) -> bool:
        over = overlapping(self._layout.guards, span(pc, self._instructions.max_length))
        return any(guard.denied & PROT_EXEC for guard in over)

    def _allow_pages(self, accesses: Sequence[Access]) -> bool:
        self._readable = [pages(span(each.address, 1)) for each in accesses if each.reads]
        self._writable = [pages(span(each.address, 1)) for each in accesses if each.writes]
        self._is_unseen, self._stride = False, PAGE
        is_private = all(self._is_in_private_mapping(each.address) for each in accesses)
        return is_private and self._instructions.can_emulate(self._tracee.registers.get_named)

    def _is_private(self, guard: Guard) -> bool:
        if self._layout is not self._installer.layout:
            self._layout, self._private = self._installer.layout, {}
            self._guards_code = any(each.denied & PROT_EXEC for each in self._layout.guards)
        if guard not in self._private:
            self._private[guard] = self._is_in_private_mapping(guard.start)
        return self._private[guard]

    def _is_in_private_mapping(self, address: int) -> bool:
        """We cannot hold another process or a device still."""
        region = holding(self._space.regions(), address)
        return region is not None and not region.shared

    def _load(self, address: int, length: int) -> bytes:
        _require_within(self._readable, address, length)
        if len(data := self._space.read(address, length)) < length:
            raise NotEmulated
        return data

    def _check(self, effect: Effect) -> None:
        if effect.calls and self._tracee.has_shadow_stack():
            raise NotEmulated
        if effect.data:
            address, length, _, _ = effect.accesses[-1]
            _require_within(self._writable, address, length)
            # A write to one page is done whole or not at all. A step sees a critical section begin.
            area, size, _ = self._tracee.rseq.registration()
            if address % PAGE + length > PAGE or area - length < address < area + size:
                raise NotEmulated

    # One instruction

    def _effect(self, code: bytes, pc: int, most: int = 0) -> Effect:
        read = self._tracee.registers.get_named
        effect = self._instructions.effect(code, pc, read, self._load, most)
        self._check(effect)
        if effect.repeats and not most:
            return self._longest_stride(code, pc) or effect
        return effect

    def _longest_stride(self, code: bytes, pc: int) -> Effect | None:
        """Do many repeats at once, but leave one that hits a watchpoint to be done alone."""
        self._stride = min(2 * self._stride, PAGE)
        while self._stride > 1:
            with suppress(NotEmulated):
                effect = self._effect(code, pc, self._stride)
                if not any(self._watches.would_hit(each, effect.data) for each in effect.accesses):
                    return effect
            self._stride //= 2
        return None

    def _carry_out(self, effect: Effect) -> list[Hit]:
        if effect.data and not self._is_unseen:
            self._hold_other_threads()
        watched = [access for access in effect.accesses if self._check_watches(access)]
        if effect.data:
            try:
                self._installer.store(effect.accesses[-1].address, effect.data)
            except TargetError:  # The page is past the end of its file, or the process has gone.
                raise NotEmulated from None
        registers = self._tracee.registers
        for name, value in effect.registers.items():
            registers.set_named(name, value)
        registers.set_pc(effect.next_pc)
        return self._watches.after(watched) if watched else []

    def _check_watches(self, access: Access) -> bool:
        """Return whether the access touches any. Refuse it if only the CPU would get that right."""
        addresses = span(access.address, access.length)
        if not (records := self._watches.touching(addresses)):
            return False
        is_early = self._tracee.arch.triggers.stops_before_access
        if is_early or any(record.service.triggers for record in records):
            raise NotEmulated
        # Before a step, a change that someone else has made is found and blamed on them.
        if access.writes and self._watches.have_changed(addresses):
            raise NotEmulated
        return True

    # The instructions that follow

    def _is_clear(self, pc: int) -> bool:
        """Whether a running thread would pass this address without meeting a point."""
        installer = self._installer
        return pc not in installer.table.breakpoints and not holding(installer.layout.patches, pc)

    def _is_worth_going_on(self, pc: int, effect: Effect) -> bool:
        if effect.repeats:
            return True
        if len(self._vain_runs) > _REMEMBERED:
            self._vain_runs.clear()
        runs = self._vain_runs[pc] = self._vain_runs.get(pc, 0) + 1
        return runs <= _VAIN_RUNS or runs % _RETRY_EVERY == 0

    def _go_on(self, origin: int) -> list[Hit]:
        """Stay in the page of the instruction that faulted, which is known to be executable."""
        page, registers = pages(span(origin, 1)), self._tracee.registers
        if any(overlapping(self._layout.guards, page)):
            return []
        code, longest, gap = self._tracee.read(page.start, PAGE), self._instructions.max_length, 0
        with suppress(NotEmulated):
            for _ in range(_LONGEST_RUN):
                if gap > _LONGEST_GAP or (pc := registers.pc) not in page or not self._is_clear(pc):
                    break
                effect = self._effect(code[pc % PAGE : pc % PAGE + longest], pc)
                if hits := self._carry_out(effect):
                    return hits
                gap = 0 if effect.accesses else gap + 1
                if effect.accesses:
                    self._vain_runs[origin] = 0
        return []


def _require_within(spans: list[range], address: int, length: int) -> None:
    for each in spans:
        if each.start <= address <= each.stop - length:
            return
    raise NotEmulated
