"""A step that the kernel cannot make, made with traps at the places where it may end."""

from collections.abc import Collection
from contextlib import suppress
from signal import SIGSEGV, SIGTRAP

from stub.targets import TargetError
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.kernel.status import Event, Status
from stub.targets.linux.points.pads import Pads
from stub.targets.linux.tracee import AddressSpace, Plan, Tracee
from stub.targets.spans import span


def step_to_traps(space: AddressSpace, pads: Pads, tracee: Tracee, plan: Plan, number: int) -> bool:
    """Return whether the step has ended. If another stop came first, its status is queued."""
    if not any(map(space.is_shared_code, plan.targets)):
        return _run_to_targets(space, tracee, plan, number)
    # No trap may go into a shared mapping, so step through a detour, as far as its last jump.
    copy = pads.detour(tracee.registers.pc)
    if copy is None:
        raise TargetError(f"cannot step in the shared mapping at {tracee.registers.pc:#x}")
    tracee.registers.set_pc(copy)
    while True:
        targets = tracee.step_targets(tracee.code_ahead())
        assert targets
        if not pads.arena.overlaps(span(targets[0], 1)):
            tracee.registers.set_pc(targets[0])
            return True
        if not _run_to_targets(space, tracee, plan._replace(targets=tuple(targets)), number):
            return False
        number = 0


def _run_to_targets(space: AddressSpace, tracee: Tracee, plan: Plan, number: int) -> bool:
    """This waits for the stop, because the traps would be in the way of other threads' steps."""
    extra = [address for address in set(plan.targets) if not space.traps.within(address, 1)]
    try:
        for address in extra:
            if space.memory.read(address, 1):  # If not, the thread will fault there.
                space.traps.plant(address, space.arch.trap)
        space.tracer.resume(tracee, plan, number)
        return space.tracer.take_stop_if(tracee, lambda s: _has_arrived(tracee, s, plan.targets))
    finally:
        for address in filter(space.traps.planted.__contains__, extra):
            with suppress(TargetError):
                space.traps.lift(address)


def _has_arrived(tracee: Tracee, status: Status, targets: Collection[int]) -> bool:
    """It arrives by our trap, or by failing to fetch it. The program's own fault comes again."""
    if status.event is not Event.SIGNAL:
        return False
    info, pc = ptrace.get_siginfo(tracee.tid), tracee.registers.pc
    number, code = siginfo.number_and_code(info)
    if number == SIGTRAP and (address := tracee.arch.trap_address(pc, code)) in targets:
        tracee.registers.set_pc(address or pc)
        return True
    unfetched = number == SIGSEGV and siginfo.is_fault(info) and siginfo.fault_address(info) == pc
    return unfetched and pc in targets
