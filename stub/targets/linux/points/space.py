"""The points of one address space, and the rounds in which they are put in place for a resume."""

from collections.abc import Mapping

from stub.targets import TargetError
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.options import Options
from stub.targets.linux.points.blame import Blame
from stub.targets.linux.points.costs import Costs
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.record import Mechanism, Record
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.points.thread import ThreadPoints
from stub.targets.linux.points.watches import Watches
from stub.targets.linux.syscalls.monitor import Need, SyscallMonitor
from stub.targets.linux.tracee import AddressSpace, Call, Tracee
from stub.targets.spans import EVERYWHERE, span

# A round is repeated after a guard stays open, or a pad or one of at most 32 triggers is given up.
_MOST_ROUNDS = 100


class SpacePoints:
    def __init__(self, space: AddressSpace, options: Options) -> None:
        self.space = space
        self.options = options
        self.injector = Injector(space)
        self.monitor = SyscallMonitor(self.injector)
        self.table = PointTable(space, options)
        self.installer = Installer(self.injector, self.table, self.monitor, options)
        self.watches = Watches(space, self.table)
        self._blame = Blame(self.installer, self.watches, self.monitor.background)
        self.costs = Costs(self.installer.filtering.why_calls_stop)
        # What is not one point's doing is put down to the one that needs it most.
        self.neediest: Record | None = None
        self._protects_sigtrap_action = False

    def add_thread(self, tracee: Tracee) -> ThreadPoints:
        self.space.add(tracee)
        self.table.note_birth()
        return ThreadPoints(tracee, self.installer, self.watches, self._blame)

    def remove_thread(self, thread: ThreadPoints) -> None:
        thread.release()
        thread.syscall.abandon()
        thread.tracee.triggers.close()
        self.space.remove(thread.tracee)

    def inherit(self, parent: "SpacePoints") -> None:
        self.installer.inherit(parent.installer)
        self.table.inherit(parent.table)

    def write(self, address: int, data: bytes) -> None:
        """Write for the client, whose changes hit no watchpoint."""
        self.installer.store(address, data)
        self.installer.filtering.note_clients_write(span(address, len(data)))
        self.watches.changes([span(address, len(data))])

    def use_options(self) -> None:
        self.space.tracer.pause(self.space.running())
        self.table.use_options(self.options)
        self.installer.note_new_options()

    def may_have_missed_change(self) -> bool:
        """Filters let most calls by, and with them the comparing that finds others' writes."""
        is_wanted = self.installer.filtering.is_on and self.installer.compares()
        return is_wanted and any(map(self.watches.have_changed, self._blame.small_watches()))

    def look_at_watches(self) -> None:
        if self.may_have_missed_change():
            self.installer.filtering.drop()  # The next call is then followed, and finds the change.

    def before_run(self) -> None:
        filtering = self.installer.filtering
        self.monitor.before_run(filtering.is_on)
        if filtering.has_been_on and not self.monitor.sees_calls:
            filtering.note_change(EVERYWHERE)

    def after_syscall(self, tracee: Tracee, call: Call) -> None:
        monitor = self.monitor
        self.space.descriptors.note_call(tracee, call)
        if monitor.after_syscall(call) | monitor.background.note_call(tracee, call):
            self.installer.note_new_facts()
        self.installer.filtering.note_call(tracee, call)

    def protect_sigtrap_action(self) -> None:
        """The program has an action for SIGTRAP, which each hit of a ptrace trigger can reset."""
        self._protects_sigtrap_action = True
        self.monitor.serve(self._needs())
        self.space.stop_free_runners()

    def prepare(self, threads: Mapping[ThreadPoints, bool]) -> bool:
        """Put the points in place for stopped threads, each given with whether it is to step.

        Return False if other threads had to be paused. Handle their statuses, and then try again.
        """
        installer = self.installer
        self._forget_what_has_gone(threads)
        for number in range(_MOST_ROUNDS):
            if installer.update():
                self._note_layout()
            if not number:
                self._plan_run(threads)
            may_step = self._claim(threads)
            if not installer.apply() or (installer.claims.evicting and not installer.evict()):
                return False
            if installer.retired_mappings is not None:
                installer.unmap_retired()
            is_stale = installer.is_stale or installer.filtering.is_stale()
            agrees = not is_stale and (may_step or not installer.exposed)
            if agrees and all(map(ThreadPoints.arm, threads)):
                if self.injector.scratch.free and not self.monitor.sees_calls:
                    self.injector.unmap_scratch()
                return not self.space.tracer.statuses
        raise TargetError(f"the points were still not in place after {_MOST_ROUNDS} tries")

    def _note_layout(self) -> None:
        self._blame.forget()
        if self.table.watches:  # If there are thousands, no call of the program's waits for them.
            self.space.regions_under_points()
        if not self.monitor.sees_calls:
            self.installer.guards.hazards.forget()
        needs = self._needs()
        self.monitor.serve(needs)
        self.neediest = next(iter(needs.values()), None)

    def _plan_run(self, threads: Mapping[ThreadPoints, bool]) -> None:
        """A step sees all that its thread does, so only a free run is worth following."""
        was_followed, runners = self.monitor.sees_calls, list(threads.values()).count(False)
        if runners:
            self.table.note_free_run()
        if self.installer.filtering.is_on and not self.monitor.has_needs:
            # gdb takes points out just for a step, or for as long as a vfork lasts.
            is_brief = [steps or t.tracee.state.in_syscall for t, steps in threads.items()]
            if not (is_brief and all(is_brief)):
                self.installer.filtering.drop()
        by_ptrace = runners and self.table.triggers and not self.table.allocator.uses_perf()
        forces_sigtrap = by_ptrace or (runners and self.installer.layout.patches)
        self.monitor.plan_run(runners, bool(forces_sigtrap))
        if self.monitor.sees_calls and not was_followed:
            self.installer.guards.hazards.forget()

    def _forget_what_has_gone(self, threads: Mapping[ThreadPoints, bool]) -> None:
        others_run = self.space.tracer.running
        if not others_run:
            self.space.traps.forget_lifted()
        for thread in threads:
            if thread.acted_at:
                thread.review_agents(*thread.acted_at)
        if self.table.removed:
            steps = [asked and not thread.tracee.signals.owed for thread, asked in threads.items()]
            is_lone_step = steps == [True] and not others_run
            self.table.drop_removed(is_lone_step and self.space.arch.triggers.can_pass)

    def _claim(self, threads: Mapping[ThreadPoints, bool]) -> bool:
        """Have each thread claim what it needs. Return whether they are ready to be stepped."""
        installer, follows = self.installer, self.monitor.sees_calls
        all_claim = follows or installer.exposed or installer.pads.arena.mapped
        if not (all_claim or any(map(ThreadPoints.has_own_needs, threads))):
            return False
        if installer.claims.obstacles:
            installer.claims.release_sleepers()
        for thread, steps in threads.items():
            thread.claim(steps, follows)
        all_step = installer.exposed or bool(installer.claims.obstacles)
        for thread in threads:
            if (all_step or thread.accesses.decoded_steps) and not thread.tracee.state.in_syscall:
                thread.claim_for_step()
        return all_step

    def _needs(self) -> dict[Need, Record | None]:
        """Give each need with a point that has it, the most costly first."""
        table, options = self.table, self.options
        guarded = (r for r in table.in_software if r.service.mechanism is Mechanism.GUARD)
        rewritable = (r for r in table.in_software if r.may_be_rewritten)
        by_trigger = (r for owners in table.allocator.owners.values() for r in owners)
        needy = {
            Need.GUARDS: next(guarded, None),
            Need.KERNEL_WRITES: next(iter(table.watches), None) if options.kernel_writes else None,
            Need.REWRITES: next(rewritable, None) if options.rewrites else None,
            Need.SIGTRAP_ACTION: next(by_trigger, None) if self._protects_sigtrap_action else None,
        }
        needs: dict[Need, Record | None] = {need: r for need, r in needy.items() if r}
        if self.installer.layout.guards:  # One may be left over, or lie under a trap.
            needs.setdefault(Need.GUARDS, None)
        return needs

    def take_out_all(self) -> None:
        self.table.withdraw_all()
        self.installer.take_out_all()
