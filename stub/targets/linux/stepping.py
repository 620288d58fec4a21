"""One step, made by the kernel where it can, and otherwise with traps where the step may end."""

from contextlib import suppress
from signal import SIGSEGV, SIGTRAP

from stub.targets import TargetError
from stub.targets.arch.instructions import LOOKAHEAD
from stub.targets.linux import ptrace, siginfo
from stub.targets.linux.status import Event, Status
from stub.targets.linux.thread import LinuxThread
from stub.targets.spans import span


def step(thread: LinuxThread, code: bytes, signal_number: int) -> None:
    """Run the instruction that starts `code`, LOOKAHEAD bytes at the PC, and is no system call."""
    space = thread.process.space
    targets = space.arch.instructions.step_targets(code, thread.pc, thread.get_named)
    if targets is None:
        thread.stepped_code = code
        space.tracer.run(thread, ptrace.SINGLESTEP, signal_number)
        return
    if any(map(space.is_shared_code, targets)):
        status = _step_out_of_line(thread, signal_number)
    else:
        status = _run_to(thread, targets, signal_number)
    space.tracer.unhandled.append((thread, status))


def _run_to(thread: LinuxThread, targets: list[int], signal_number: int) -> Status:
    """We wait here, for the traps would be in the way of other threads' steps."""
    space = thread.process.space
    extra = [address for address in set(targets) if not space.traps.within(address, 1)]
    try:
        for address in extra:
            if space.memory.read(address, 1):  # or else the thread will fault there
                space.traps.plant(address, space.arch.trap)
        space.tracer.run(thread, ptrace.CONT, signal_number)
        status = settled_status(thread, space.tracer.take_status(thread))
    finally:
        for address in filter(space.traps.planted.__contains__, extra):
            with suppress(TargetError):
                space.traps.lift(address)
    ended = status.event is Event.SIGNAL and _has_arrived(thread, targets)
    return Status(Event.STEPPED) if ended else status


def _step_out_of_line(thread: LinuxThread, signal_number: int) -> Status:
    """No trap may go into a shared mapping, so step through a detour, up to its last jump."""
    space = thread.process.space
    copy = space.pads.detour(thread.pc)
    if copy is None:
        raise TargetError(f"cannot step in the shared mapping at {thread.pc:#x}")
    thread.set(space.arch.pc, copy)
    while True:
        targets = space.arch.instructions.step_targets(
            code_ahead(thread), thread.pc, thread.get_named
        )
        assert targets
        if not space.pads.arena.overlaps(span(targets[0], 1)):
            thread.set(space.arch.pc, targets[0])
            return Status(Event.STEPPED)
        status, signal_number = _run_to(thread, targets, signal_number), 0
        if status.event is not Event.STEPPED:
            return status


def code_ahead(thread: LinuxThread) -> bytes:
    return thread.process.space.read(thread.pc, LOOKAHEAD)


def _has_arrived(thread: LinuxThread, targets: list[int]) -> bool:
    """By our trap, or by failing to fetch it. A fault that is the program's own will come again."""
    arch, info = thread.process.arch, ptrace.get_siginfo(thread.tid)
    number, code = siginfo.number_and_code(info)
    if number == SIGTRAP and (address := arch.trap_address(thread.pc, code)) is not None:
        if address in targets:
            thread.set(arch.pc, address)
        return address in targets
    unfetched = siginfo.number_and_code(info)[0] == SIGSEGV and siginfo.is_fault(info)
    return unfetched and thread.pc in targets and siginfo.fault_address(info) == thread.pc


def settled_status(thread: LinuxThread, status: Status) -> Status:
    """If our pause has overtaken a trap or fault, let that arrive. No code runs on the way."""
    while status.event is Event.PAUSE and _has_queued_fault(thread):
        status = thread.process.space.tracer.run_and_wait(thread, ptrace.CONT)
    return status


def _has_queued_fault(thread: LinuxThread) -> bool:
    if thread.newborn or thread.call_result() is not None:
        return False
    faults = [info for info in ptrace.queued_signals(thread.tid) if siginfo.is_fault(info)]
    numbers = (siginfo.number_and_code(info)[0] for info in faults)
    return any(not ptrace.get_sigmask(thread.tid) & siginfo.bit(number) for number in numbers)
