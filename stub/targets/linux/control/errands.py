"""What a client is in the middle of in a thread, so that we can finish or undo it if it goes.

gdb calls a function, and steps a displaced instruction, by writing registers and memory. No packet
says so, and we go by the writes. gdb reads the registers back after a change that the user has
asked for, and not in the middle of its own work.
"""

import time
from signal import SIGABRT, SIGINT, SIGTRAP
from typing import NamedTuple

from stub.diagnostics import notify
from stub.targets.api.requests import Point, PointKind
from stub.targets.arch.registers import Register
from stub.targets.linux.host import usage
from stub.targets.linux.kernel import siginfo
from stub.targets.linux.points.record import Record, locate
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.tracee import State, Tracee
from stub.targets.linux.tracee.syscall import ERESTART_RESTARTBLOCK, ERESTARTNOHAND

# A call that no client waits for is given up after so long, or sooner if it is found blocked.
_SECONDS_TO_FINISH, _SECONDS_BLOCKED = 10, 1


class Overwrite(NamedTuple):
    """Code at the program's entry point that the client has replaced, as for a displaced step."""

    address: int
    original: bytes


class _Snapshot(NamedTuple):
    regsets: dict[int, bytes]
    pc: int
    sp: int
    # The siginfo of a signal that the thread had stopped for, and has yet to get.
    signal: bytes | None


class _Call(NamedTuple):
    before: _Snapshot
    returns_to: int
    sp: int


class _Displaced(NamedTuple):
    before: _Snapshot
    copy: Overwrite
    # These are the registers that the client had changed for the step, with their own values.
    borrowed: dict[Register, bytes]
    can_be_repeated: bool


class Errands:
    def __init__(self, tracee: Tracee, points: SpacePoints) -> None:
        self._tracee = tracee
        self._points = points
        self.are_open = False
        # The thread before the writes that the client has neither read back nor resumed it with.
        self._before: _Snapshot | None = None
        self._written: dict[Register, bytes] = {}
        self._is_restoring = False
        self._calls: list[_Call] = []
        self._displaced: _Displaced | None = None
        # The calls that no client waits for, each with our own breakpoint at its return address.
        self._orphans: dict[int, tuple[_Call, Record]] = {}
        self._running_since = 0.0

    @property
    def has_calls(self) -> bool:
        return bool(self._calls or self._orphans)

    @property
    def has_orphans(self) -> bool:
        return bool(self._orphans)

    # What the client does

    def note_write(self, register: Register, old: bytes, signal: bytes | None) -> None:
        if self._before is None:
            self.are_open, registers = True, self._tracee.registers
            returned = next(filter(self._has_returned, reversed(self._calls)), None)
            self._is_restoring, self._written = returned is not None, {}
            if returned:
                self._before = returned.before
                del self._calls[self._calls.index(returned) :]
            else:
                self._before = _Snapshot(registers.save_all(), registers.pc, registers.sp, signal)
        self._written.setdefault(register, old)

    def note_read(self) -> None:
        if self._before:
            self._before = self._displaced = None

    def note_resume(self, copy: Overwrite | None) -> None:
        """gdb keeps a breakpoint at the return address for as long as it waits for a call."""
        table = self._points.table
        self._calls = [c for c in self._live_calls() if table.has_client_breakpoint(c.returns_to)]
        self._displaced = self._displacement(copy)
        if self._before and self._tracee.registers.sp < self._before.sp:
            call = _Call(self._before, self._return_address(), self._tracee.registers.sp)
            self._calls += [call] if table.has_client_breakpoint(call.returns_to) else []
        self._before, self.are_open = None, bool(self._calls or self._displaced)

    def _live_calls(self) -> list[_Call]:
        """The client may have taken the thread out of a call, as `return` does."""
        if not (self._calls and self._tracee.state.is_stopped):
            return self._calls
        here = self._tracee.registers.pc, self._tracee.registers.sp
        left = (i for i, call in enumerate(self._calls) if here == (call.before.pc, call.before.sp))
        return self._calls[: next(left, None)]

    def _return_address(self) -> int:
        tracee, link = self._tracee, self._tracee.arch.linkage.link
        return tracee.registers.get(link) if link else tracee.read_words(tracee.registers.sp, 1)[0]

    def _displacement(self, copy: Overwrite | None) -> _Displaced | None:
        tracee, before = self._tracee, self._before
        if not (before and copy and before.pc != copy.address == tracee.registers.pc):
            return None
        instructions, code = tracee.arch.instructions, tracee.read(before.pc, 16)
        flow, accesses = (
            instructions.flow(code, before.pc),
            tracee.accesses_ahead(tracee.code_ahead()),
        )
        is_call = code.startswith(tracee.arch.syscalls.instructions)
        jumps = flow is not None and (flow.target is not None or flow.opaque) and not is_call
        only_reads = not is_call and accesses is not None and not any(a.writes for a in accesses)
        return _Displaced(before, copy, self._written, jumps or only_reads)

    # When the client goes

    def wind_up(self, copy: Overwrite | None, was_asked: bool) -> None:
        """Undo what can be undone in a stopped thread. A client that asked to go is not mid-way."""
        if not (self.are_open and self._tracee.state.is_stopped):
            return
        if displaced := self._displaced or self._displacement(copy):
            self._undo_displacement(displaced)
        elif self._before and not was_asked and self._is_half_done(self._before):
            self._restore(self._before)
        self._before = self._displaced = None
        self._calls = self._live_calls()
        while self._calls and (self._has_returned(self._calls[-1]) or self._has_crashed()):
            self._restore(self._calls.pop().before)

    def _is_half_done(self, before: _Snapshot) -> bool:
        """`return` moves the PC without pushing anything, and is not read back either."""
        registers = self._tracee.registers
        return self._is_restoring or registers.sp < before.sp or registers.pc == before.pc

    def _undo_displacement(self, displaced: _Displaced) -> None:
        """An instruction with no effect but on registers is simply run again, in its own place."""
        registers, (before, copy, borrowed, can_be_repeated) = self._tracee.registers, displaced
        offset = registers.pc - copy.address
        self._points.write(*copy)
        if can_be_repeated:
            self._restore(before)
            return
        pc = before.pc + offset if 0 <= offset <= len(copy.original) else registers.pc
        for register, value in borrowed.items():
            registers.write_through(register, value)
        registers.set_pc(pc)

    def adopt_calls(self) -> None:
        """A function may hold locks, so it is left to finish. We then restore the thread."""
        self._running_since = 0.0
        while self._calls:
            call = self._calls.pop()
            point = Point(PointKind.BREAK, call.returns_to, len(self._tracee.arch.trap))
            record = Record(point, location=locate(self._points.space, point), own=True)
            self._orphans[call.sp] = call, record
            self._points.table.place(record)

    def is_at_return(self) -> bool:
        return any(self._has_returned(call) for call, _ in self._orphans.values())

    def finish_if_returned(self) -> bool:
        if not (self._orphans and self.is_at_return()):
            return False
        self._finish(min(sp for sp, (call, _) in self._orphans.items() if self._has_returned(call)))
        return True

    def unwind_if_crashed(self) -> bool:
        if not (self._orphans and self._has_crashed()):
            return False
        self._finish(min(self._orphans))
        return True

    def unwind_if_overdue(self) -> None:
        """Call this before each resume. The thread is lost to the program while the call lasts."""
        if not self._orphans:
            return
        tracee, now = self._tracee, time.monotonic()
        self._running_since = self._running_since or now
        waited = now - self._running_since
        is_due = waited >= _SECONDS_TO_FINISH or (waited >= _SECONDS_BLOCKED and self._is_blocked())
        if is_due and not tracee.state.in_syscall:
            notify(f"thread {tracee.tid} has not returned from gdb's call, and is taken out of it")
            self._finish(max(self._orphans))
        else:
            next_look = now + _SECONDS_BLOCKED - waited % _SECONDS_BLOCKED
            self._points.space.tracer.interrupt_at(tracee, next_look)

    def _is_blocked(self) -> bool:
        """A plain sleep ends by itself. A wait for a lock that this thread holds never does."""
        call = usage.blocked_call(self._tracee)
        return call is not None and "sleep" not in call.name and call.name != "restart_syscall"

    def _finish(self, sp: int) -> None:
        self._restore(self._orphans[sp][0].before)
        for inner in [each for each in self._orphans if each <= sp]:
            self._points.table.withdraw(self._orphans.pop(inner)[1])

    def _has_returned(self, call: _Call) -> bool:
        registers = self._tracee.registers
        return registers.pc == call.returns_to and call.sp <= registers.sp <= call.before.sp

    def _has_crashed(self) -> bool:
        """The program would not have made the call by itself, so it must not die of it."""
        if (info := self._tracee.signals.received) is None:
            return False
        number = siginfo.number_of(info)
        return number == SIGABRT or (siginfo.is_fault(info) and number != SIGTRAP)

    def _restore(self, snapshot: _Snapshot) -> None:
        tracee, info = self._tracee, snapshot.signal
        tracee.registers.restore_all(snapshot.regsets)
        tracee.signals.replace_received(None)
        if info and not siginfo.is_fault(info) and siginfo.number_of(info) != SIGINT:
            tracee.signals.deliver(siginfo.number_of(info), info)
        # The kernel has forgotten how to go on with a sleep if the function has slept too.
        if tracee.syscall_result() == -ERESTART_RESTARTBLOCK:
            tracee.set_syscall_result(-ERESTARTNOHAND)
        if tracee.state is State.SYSCALL_EXIT:  # Only at this other stop is a call restarted.
            self._points.injector.remote(tracee).reach_event_stop()
