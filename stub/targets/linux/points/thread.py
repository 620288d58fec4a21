"""One thread's dealings with the points: the turn that each breakpoint gets, and the way past it.

A breakpoint *has its turn* once for each pass of a thread: its agent acts, and its script runs.
If that ends in no stop, the thread is *passing* the breakpoint until it has run that instruction.
"""

from collections.abc import Callable

from stub.targets.api.requests import Script
from stub.targets.arch.triggers import Trigger, TriggerKind
from stub.targets.linux.kernel.ptrace import PtraceFailed
from stub.targets.linux.kernel.siginfo import FAULTS
from stub.targets.linux.points.accesses import AccessTracker
from stub.targets.linux.points.blame import Blame
from stub.targets.linux.points.calls.tracker import SyscallTracker
from stub.targets.linux.points.costs import Cause, Charge
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.record import Mechanism, Record
from stub.targets.linux.points.scripts import run_script
from stub.targets.linux.points.watches import Hit, Watches
from stub.targets.linux.syscalls.buffers import PASSES, UPDATES, Claim
from stub.targets.linux.syscalls.footprint import ANYTHING, EVERY_MAPPING, NOTHING, Footprint
from stub.targets.linux.tracee import State, Tracee
from stub.targets.spans import common, holding, overlapping, pages, span

_ENTRY = State.SYSCALL_ENTRY


class ThreadPoints:
    def __init__(
        self, tracee: Tracee, installer: Installer, watches: Watches, blame: Blame
    ) -> None:
        self.tracee = tracee
        self._installer = installer
        self._table = installer.table
        self._watches = watches
        self._blame = blame
        self.accesses = AccessTracker(tracee, installer, watches)
        self.syscall = SyscallTracker(tracee, installer, watches, blame)
        self.passing: int | None = None
        # The PC and SP at a reported breakpoint where the agents have already acted.
        self.acted_at: tuple[int, int] | None = None
        # The address of a copy of the next instruction, to run in its place.
        self._detour: int | None = None
        # Each is called after every step, until it returns False. The thread is stepped meanwhile.
        self.step_observers: list[Callable[[], bool]] = []
        # A breakpoint in a critical section has had its turn, and lets the next attempt through.
        self._excused: int | None = None
        self.lends_memory = False  # A vfork child runs in this thread's memory.
        self._handler_returns_to: int | None = None
        # The point that the thread's present stop is put down to.
        self.charge: Charge | None = None
        # The stop classifier asks these, and `has_breakpoint`.
        self.is_our_trap = installer.space.traps.was_planted
        self.is_inside_jump = installer.pads.is_inside_jump
        self.is_programs_trap = installer.space.has_programs_trap
        self.is_guard_fault = self.accesses.is_guard_fault

    def has_breakpoint(self, address: int) -> bool:
        return address in self._table.breakpoints

    def is_copied_trap(self, address: int) -> bool:
        return self._installer.copied.holds(address)

    def is_wild_jump(self, address: int) -> bool:
        return self._installer.copied.origin_of_wild_jump(address) is not None

    # After a stop

    def leave_pad(self) -> bool:
        """Return whether the thread was in a pad's test, where nothing it did was the program's."""
        found = self._installer.pads.leave(self.tracee)
        if found is None:
            return False
        origin, built = found
        if origin.done or (origin.pc == built.site and not origin.testing):
            self.passing = built.site
        return origin.testing

    def charge_to(self, record: Record | None, cause: Cause) -> None:
        if record:
            self.charge = Charge(record, cause)
            record.count_stop()

    def drop_charge(self) -> None:
        self.charge = None

    def charge_fault(self, address: int, otherwise: Record | None) -> None:
        page = pages(span(address, 1))
        near = (r for r in self._table.in_software if common(r.span, page))
        self.charge_to(next(near, otherwise), Cause.FAULT)

    def is_at_covered_call(self) -> bool:
        """Whether the thread has hit the trap that stands in for a filter."""
        patch = holding(self._installer.layout.filters, self.tracee.registers.pc)
        return patch is not None and patch.pad is None

    def take_turn(self, address: int) -> Record | None:
        """Give the breakpoints at an address their turn. Return one that stops the thread."""
        tracee, records = self.tracee, self._table.inserted_at(address)
        if any(record.location.hook for record in records):
            self._installer.note_libraries_changed()
        for record in records:
            self.charge_to(record, Cause.TURN)
        agents = [record.agent for record in records if record.agent]
        # A thread that is reported here meets the point again when it goes on.
        if agents and self.acted_at != (here := (tracee.registers.pc, tracee.registers.sp)):
            self.acted_at = here
            for agent in agents:
                agent.act(tracee.tid)
        stopping = [r for r in records if not r.own and run_script(tracee, r, self._installer)]
        return stopping[0] if stopping else None

    def run_commands_at_pc(self) -> None:
        """gdb steps over a breakpoint that a step has ended on, and would skip its commands."""
        for record in self._table.inserted_at(self.tracee.registers.pc):
            if record.script.commands:
                run_script(self.tracee, record, self._installer)

    def pass_breakpoint(self, address: int) -> None:
        records = self._table.inserted_at(address)
        if self.acted_at and self.acted_at[0] == address:
            self.acted_at = None
        if self.accesses.retry_section():
            self.passing = self._excused = address
        elif not (self.tracee.arch.triggers.can_pass and all(r.service.triggers for r in records)):
            self.passing = address

    def pass_breakpoint_again(self) -> None:
        """The thread has been put back before an instruction, where any breakpoint had its turn."""
        if (pc := self.tracee.registers.pc) in self._table.breakpoints:
            self.passing = pc
            self.tracee.arch.triggers.set_passing(self.tracee.registers, True)

    def face_breakpoint(self) -> None:
        """Let a breakpoint at the PC stop the thread again, whatever mechanism serves it."""
        self.passing = None
        self.tracee.arch.triggers.set_passing(self.tracee.registers, False)

    def expect_return_from_handler(self) -> None:
        """gdb skips a handler with a plain breakpoint at the PC, so the thread must not pass it.

        A breakpoint with a script is not gdb's, and must not get a second turn.
        """
        records = self._table.inserted_at(self.tracee.registers.pc)
        if any(not record.own and record.script == Script() for record in records):
            self.face_breakpoint()

    def note_delivery(self, number: int) -> None:
        self._handler_returns_to = self.tracee.registers.pc
        if number in FAULTS:
            self.face_breakpoint()  # The handler may return to the same instruction.

    def note_landing(self) -> None:
        """A handler's return into a jump is no branch, and no reason to give up the pad."""
        if self.tracee.registers.pc != self._handler_returns_to:
            self._installer.note_landing(self.tracee.registers.pc)
        self._handler_returns_to = None

    def trigger_hits(self, trigger: Trigger) -> list[Hit]:
        if self.accesses.decode_instead_of_trigger():
            return []
        for record in self._table.allocator.owners.get(trigger, ()):
            self.charge_to(record, Cause.FAULT)
        return self._watches.of_trigger(self.tracee, trigger)

    def observe_steps(self, observer: Callable[[], bool]) -> None:
        self.step_observers.append(observer)

    def note_step(self) -> None:
        self.passing = None
        if not self.accesses.decoded_steps:
            self._excused = None
        if self.step_observers:
            self.step_observers = [observer for observer in self.step_observers if observer()]

    def note_syscall_entry(self) -> None:
        self.passing = None
        self.accesses.step_ended()
        self.syscall.abandon()
        tracee = self.tracee
        tracee.syscall.note(call := tracee.syscall.entering())
        if tracee.handlers.frames:
            tracee.handlers.note_call(call.name, tracee.registers.sp)

    def release(self) -> None:
        """The thread's stop has been handled, so it no longer needs what it had claimed."""
        self.accesses.on_stop()
        self._installer.claims.release(self.tracee)

    # Before a resume

    def review_agents(self, address: int, sp: int) -> None:
        """If the breakpoint that the thread was reported at has gone, the agents there are done."""
        registers = self.tracee.registers
        if (registers.pc, registers.sp) != (address, sp):
            if registers.sp >= sp:  # Otherwise it is in a function call, and will be back.
                self.acted_at = None
        elif not self._table.has_client_breakpoint(address):
            self.passing, self.acted_at = address, None

    def has_own_needs(self) -> bool:
        if self.passing is not None or self.lends_memory or self.accesses.decoded_steps > 0:
            return True
        return self.tracee.state is _ENTRY  # It may hold copies that it no longer needs.

    def claim(self, steps: bool, follows_syscalls: bool) -> None:
        """Claim what the thread needs to go on. `steps` says whether it was asked to step."""
        if self.lends_memory:
            needs = EVERY_MAPPING  # Once the child is detached, nobody catches its traps.
        elif self.tracee.state is not _ENTRY:
            needs = self._needs_in_user_code(steps)
        else:
            self.syscall.abandon()
            needs = self.syscall.needs() if follows_syscalls else NOTHING
            if self.tracee.signals.owed:  # That will cut the call short, and need a frame.
                needs = needs._replace(claims=needs.claims + ANYTHING.claims)
        self._installer.claims.replace(self.tracee, needs)

    def _needs_in_user_code(self, steps: bool) -> Footprint:
        tracee, claims = self.tracee, self.accesses.fault_claims()
        self._detour = None
        if self.passing is not None or self._installer.pads.arena.mapped:
            must_step = steps or claims or tracee.signals.owed or self.accesses.decoded_steps
            claims += self._way_past_patch(may_detour=not must_step)
        if self._installer.layout.guards:
            if tracee.state is not State.SYSCALL_EXIT and tracee.will_restart_syscall():
                self.syscall.note_restart()
            may_need_frame = tracee.signals.is_owed_any() and not self.frame_is_clear()
            if may_need_frame and (tracee.enters_handler() or tracee.was_cut_short()):
                places = tracee.handlers.places_for_frame(tracee.registers.sp)
                claims += [Claim(each, UPDATES) for each in places] if places else ANYTHING.claims
        return Footprint(tuple(claims)) if claims else NOTHING

    def _way_past_patch(self, may_detour: bool) -> list[Claim]:
        """A detour is best, since it holds up no other thread. A step needs the real code."""
        pc = self.tracee.registers.pc
        if self.passing not in self._table.breakpoints:
            self.passing = None
        patch = self._installer.layout.patch_at(pc)
        jump = patch if patch and patch.pad else None
        if self.passing is None and not (jump and (pc > jump.start or not may_detour)):
            return []
        records = self._table.breakpoints.get(pc, ())
        if may_detour and all(r.service.mechanism is not Mechanism.GUARD for r in records):
            copy = jump.pad.copies.get(pc) if jump and jump.pad else None
            self._detour = copy or self._installer.pads.detour(pc)
        return [] if self._detour else [Claim(span(pc, 1), PASSES)]

    def claim_for_step(self) -> None:
        """Add what the thread needs because we will step it, whatever it was asked to do."""
        tracee, installer = self.tracee, self._installer
        claims, pc = list(installer.claims.of(tracee)), tracee.registers.pc
        patch, self._detour = installer.layout.patch_at(pc), None
        if self.passing is not None or (patch and patch.pad):
            claims.append(Claim(span(pc, 1), PASSES))
        claims += self.accesses.step_claims()
        if (excused := self._excused_now()) is not None:
            claims.append(Claim(span(excused, 1), PASSES))
        installer.claims.replace(tracee, Footprint(tuple(claims)))

    def _excused_now(self) -> int | None:
        section = self.accesses.section
        return self._excused if section and self._excused in section.code else None

    def arm(self) -> bool:
        """Set the thread's triggers. If they do not fit, plan for fewer and return False."""
        wanted = self._table.triggers
        if self.accesses.decoded_steps:
            keeps_data = not self.tracee.arch.triggers.stops_before_access
            wanted = tuple(t for t in wanted if keeps_data or t.kind is TriggerKind.EXECUTE)
            wanted = tuple(t for t in wanted if t[:2] != (TriggerKind.EXECUTE, self._excused_now()))
        if self.passing is not None and not (self._detour or self.tracee.arch.triggers.can_pass):
            wanted = tuple(t for t in wanted if t[:2] != (TriggerKind.EXECUTE, self.passing))
        try:
            self.tracee.triggers.arm(wanted, self._installer.options.perf)
        except PtraceFailed as error:
            if not wanted:
                raise
            self._table.allocator.shrink(f"the kernel refused a trigger: {error}")
            return False
        return True

    def earlier_changes(self) -> list[range]:
        """Return watched memory that has changed already, for which the thread would be blamed."""
        if self.tracee.state is _ENTRY:
            return self.syscall.earlier_changes()
        return self._blame.unexplained(self.tracee, self.accesses.writes_ahead())

    def earlier_hits(self) -> list[Hit]:
        return self._blame.on_others(self.earlier_changes())

    def missed_hits(self) -> list[Hit]:
        blame = self._blame
        return blame.on_others(blame.unexplained(self.tracee, blame.small_watches()))

    def frame_is_clear(self) -> bool:
        """Whether a signal frame could meet no watchpoint and no guard."""
        places = self.tracee.handlers.places_for_frame(self.tracee.registers.sp)
        guards = self._installer.layout.guards
        return places is not None and not any(
            self._watches.touching(each) or any(overlapping(guards, each)) for each in places
        )

    def is_supervised(self) -> bool:
        """Whether the thread must be stepped, with a look at each instruction before it runs."""
        return self._installer.exposed or self.accesses.decoded_steps > 0

    def faces_breakpoint(self) -> bool:
        """While a trap or a guard may be open, it falls to us to notice a breakpoint at the PC."""
        tracee, pc = self.tracee, self.tracee.registers.pc
        records = self._table.breakpoints.get(pc)
        if not records or self.passing == pc or all(r.service.triggers for r in records):
            return False
        in_kernel = tracee.state.in_syscall or tracee.will_restart_syscall()
        return not (in_kernel or tracee.signals.in_group_stop or tracee.enters_handler())

    def before_resume(self, to_step: bool) -> bool:
        """Make the last changes before the thread is resumed. Return whether it must be stepped."""
        tracee = self.tracee
        if tracee.rseq.suspended:
            guards = self._installer.guards
            guards.rseq.restore(tracee, guards.that_may_close(self._installer.layout.guards))
        elif self._installer.layout.guards:
            tracee.rseq.registration()  # To ask later we would have to wake it from any call.
        self.accesses.on_resume()
        if self._detour:
            tracee.registers.set_pc(self._detour)
            self.passing = self._detour = None
            return False
        return to_step or self.passing is not None

    def pass_removed_trigger(self) -> None:
        """Before a step, get past a trigger that the table has kept though gdb has removed it."""
        pc = self.tracee.registers.pc
        if pc in self._table.breakpoints and not self._table.inserted_at(pc):
            self.tracee.arch.triggers.set_passing(self.tracee.registers, True)
