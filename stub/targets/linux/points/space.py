"""The points of one address space, and the rounds in which they are put in place for a resume."""

from collections.abc import Container, Sequence

from stub.targets import TargetError
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.options import Options
from stub.targets.linux.points.installer import Installer
from stub.targets.linux.points.record import Mechanism
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.points.thread import ThreadPoints
from stub.targets.linux.points.watches import Watches
from stub.targets.linux.syscalls.monitor import Need, SyscallMonitor
from stub.targets.linux.tracee.space import AddressSpace
from stub.targets.linux.tracee.thread import Tracee
from stub.targets.spans import span

# A round is repeated only after giving something up, such as one of at most 32 triggers.
_MOST_ROUNDS = 100


class SpacePoints:
    def __init__(self, space: AddressSpace, options: Options) -> None:
        self.space = space
        self.options = options
        self.injector = Injector(space)
        self.monitor = SyscallMonitor(self.injector)
        self.table = PointTable(space, options)
        self.installer = Installer(self.injector, self.table, options)
        self.watches = Watches(space, self.table)
        self._protects_sigtrap_action = False

    def add_thread(self, tracee: Tracee) -> ThreadPoints:
        self.space.add(tracee)
        return ThreadPoints(tracee, self.installer, self.watches, self.options)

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
        self.watches.changes([span(address, len(data))])

    def protect_sigtrap_action(self) -> None:
        """The program has an action for SIGTRAP, which each hit of a ptrace trigger can reset."""
        self._protects_sigtrap_action = True
        self.monitor.serve(self._needs())
        self.space.stop_free_runners()

    def prepare(self, threads: Sequence[ThreadPoints], stepping: Container[ThreadPoints]) -> bool:
        """Put the points in place for these stopped threads, of which some were asked to step.

        Return False if other threads had to be paused. Handle their statuses, and then try again.
        """
        tracer, installer = self.space.tracer, self.installer
        if not tracer.running:
            self.space.traps.forget_lifted()
        for thread in threads:
            thread.review_agents()
        self.table.drop_removed(keep_break_triggers=self._is_lone_step(threads, stepping))
        for _ in range(_MOST_ROUNDS):
            if installer.update():
                self.monitor.serve(self._needs())
            may_step = self._claim(threads, stepping)
            if not installer.apply():
                return False
            installer.clear_leftovers()
            agrees = not installer.is_stale and (may_step or not installer.exposed)
            if agrees and all(thread.arm() for thread in threads):
                if not self.monitor.follows_all:
                    self.injector.unmap_scratch()
                return not tracer.has_statuses
        raise TargetError(f"the points were still not in place after {_MOST_ROUNDS} tries")

    def _is_lone_step(
        self, threads: Sequence[ThreadPoints], stepping: Container[ThreadPoints]
    ) -> bool:
        if len(threads) != 1 or self.space.tracer.running or threads[0] not in stepping:
            return False
        return self.space.arch.triggers.can_pass and not threads[0].tracee.signals.owed

    def _claim(self, threads: Sequence[ThreadPoints], stepping: Container[ThreadPoints]) -> bool:
        """Have each thread claim what it needs. Return whether they are ready to be stepped."""
        installer, follows = self.installer, self.monitor.follows_all
        all_claim = follows or installer.exposed or installer.pads.arena.mapped
        if not (all_claim or any(thread.has_own_needs for thread in threads)):
            return False
        installer.claims.release_sleepers()
        for thread in threads:
            thread.claim(thread in stepping, follows)
        all_step = installer.exposed or bool(installer.claims.obstacles)
        for thread in threads:
            if (all_step or thread.accesses.decoded_steps) and not thread.tracee.state.in_syscall:
                thread.claim_for_step()
        return all_step

    def _needs(self) -> set[Need]:
        table, options = self.table, self.options
        reasons = {
            Need.GUARDS: any(r.service.mechanism is Mechanism.GUARD for r in table.in_software),
            Need.REWRITES: options.rewrites and any(r.may_be_rewritten for r in table.in_software),
            Need.KERNEL_WRITES: options.kernel_writes and bool(table.watches),
            Need.SIGTRAP_ACTION: self._protects_sigtrap_action and bool(table.triggers),
        }
        return {need for need, applies in reasons.items() if applies}

    def take_out_all(self) -> None:
        self.table.withdraw_all()
        self.installer.take_out_all()
