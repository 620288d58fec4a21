"""One thread as the client sees it: what it has been asked to do, and what it has to report."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from signal import SIGTRAP

from stub.targets import TargetError
from stub.targets.api.activity import BlockedCall
from stub.targets.api.requests import EVERY_THREAD, Action, Motion, ThreadId
from stub.targets.api.stops import BreakpointHit, Signalled, Stepped, Stop, WatchpointHit
from stub.targets.arch import SI_USER, TRAP_BRKPT
from stub.targets.arch.registers import Register
from stub.targets.linux.control.errands import Errands
from stub.targets.linux.control.process import LinuxProcess
from stub.targets.linux.control.ranges import RangeStep
from stub.targets.linux.host import usage
from stub.targets.linux.kernel import procfs, siginfo
from stub.targets.linux.syscalls.restarts import Restarts
from stub.targets.linux.tracee import State, Tracee
from stub.targets.linux.tracee.signals import STOP_SIGNALS

CONTINUE = Action(EVERY_THREAD, Motion.CONTINUE)
_STEP = Motion.STEP
_AT_THE_PC = (BreakpointHit, Stepped, WatchpointHit)


class LinuxThread:
    """Run control owns `request` and `last_stop`, and Reports owns `postponed`."""

    def __init__(self, process: LinuxProcess, tracee: Tracee, request: Action | None) -> None:
        self.id = ThreadId(tracee.pid, tracee.tid)
        self.process = process
        self.writing = self
        self.regset, self.get = tracee.registers.regset, tracee.registers.get
        self.tracee = tracee
        self.points = process.space_points.add_thread(tracee)
        self.restarts = Restarts(tracee, process.space_points.injector)
        # A thread with no request is to stay where it is.
        self.request = request
        self.range_step: RangeStep | None = None
        self.unreported: tuple[Stop, ...] = ()
        # Hits that are to be reported once gdb has stepped the access and put its watchpoints back.
        self.postponed: tuple[Stop, ...] = ()
        self.last_stop: Stop | None = None
        self.hidden = False  # The client has yet to hear of its birth.
        self.report_clone = self.report_exit = False
        self._written_siginfo: bytes | None = None

    @cached_property
    def errands(self) -> Errands:
        """A short-lived thread never needs them."""
        return Errands(self.tracee, self.process.space_points)

    def end_range_step(self) -> None:
        if self.range_step:
            self.range_step.end()
            self.range_step = None

    def keep_stops(self, unreported: Iterable[Stop]) -> None:
        self.unreported = tuple(unreported)

    def has_step_request(self) -> bool:
        return self.request is not None and self.request.motion is _STEP

    def is_to_step(self) -> bool:
        """Whether the client's request, or a trace, calls for a step just now."""
        if self.range_step and self.range_step.runs_free(self.tracee.registers.pc):
            return bool(self.points.step_observers)
        return self.has_step_request() or bool(self.points.step_observers)

    def continues_range(self) -> bool:
        """After a step that the client asked for, return whether that has ended in its range."""
        pc = self.tracee.registers.pc
        if not (self.request and pc in self.request.step_range):
            return False
        if self.range_step is None:
            self.range_step = RangeStep(self.process.space_points, self.request.step_range)
        self.range_step.note_step(pc)
        return True

    def deliver_for_client(self, number: int) -> None:
        signals = self.tracee.signals
        # gdb passes on the signal of a group-stop too, which would only repeat the stop.
        was_shown = number in STOP_SIGNALS and self.last_stop == Signalled(self.id, number)
        if signals.has_received(number) or not was_shown:
            signals.deliver(number)
            with suppress(TargetError):  # It has been killed, which its next status will say.
                self.points.expect_return_from_handler()

    # The Thread protocol

    def name_and_core(self) -> tuple[bytes, int | None]:
        return procfs.name_and_core(self.id.tid)

    def own_tid(self) -> int:
        with suppress(TargetError):  # It has exited.
            return procfs.own_tid(self.id.tid)
        return self.id.tid

    def blocked_call(self) -> BlockedCall | None:
        in_user_code = isinstance(self.last_stop, BreakpointHit | Stepped)
        return usage.blocked_call(self.tracee, in_user_code)

    def thread_pointer(self) -> int:
        return self.tracee.arch.tls.thread_pointer(self.regset, self.get)

    def read_registers(self, registers: Sequence[Register]) -> list[bytes]:
        self.errands.note_read()
        return self.tracee.registers.read(registers)

    def write_registers(self, values: Sequence[tuple[Register, bytes]]) -> None:
        before = self.tracee.registers.read([register for register, _ in values])
        for (register, value), old in zip(values, before, strict=True):
            if value != old:
                self._write_register(register, old, value)

    def _write_register(self, register: Register, old: bytes, value: bytes) -> None:
        tracee, was_shown = self.tracee, isinstance(self.last_stop, Signalled)
        self.errands.note_write(register, old, tracee.signals.received if was_shown else None)
        if register is tracee.arch.pc:
            self.points.face_breakpoint()
            self.keep_stops(s for s in self.unreported if not isinstance(s, _AT_THE_PC))
        tracee.registers.write_through(register, value)
        if tracee.state is State.SYSCALL_ENTRY:
            tracee.syscall.note(tracee.syscall.entering())

    def read_siginfo(self) -> bytes:
        tracee, stop = self.tracee, self.last_stop
        tracee.check_stopped()
        info = tracee.signals.received
        number = stop.signal if isinstance(stop, Signalled) else SIGTRAP
        is_real = stop is None or tracee.signals.has_received(number)
        if info is None or not (is_real or info is self._written_siginfo):
            # No such signal was sent, because the stop came by a means of our own.
            if number == SIGTRAP:
                info = siginfo.make(number, TRAP_BRKPT, tracee.registers.pc)
            else:
                info = siginfo.make(number, SI_USER)
        return siginfo.convert(info, siginfo.WORD_SIZE, tracee.arch.word_size)

    def write_siginfo(self, data: bytes) -> None:
        self.tracee.check_stopped()
        self._written_siginfo = siginfo.convert(data, self.tracee.arch.word_size, siginfo.WORD_SIZE)
        self.tracee.signals.replace_received(self._written_siginfo)
