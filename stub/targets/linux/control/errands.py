"""What a client is in the middle of in a thread, so that we can finish or undo it if it goes.

gdb calls a function, and steps a displaced instruction, by writing registers and memory. No packet
says so, and we go by the writes. gdb reads the registers back after a change that the user has
asked for, and not in the middle of its own work.
"""

import time
from mmap import PROT_EXEC
from signal import SIGABRT, SIGINT, SIGTRAP
from typing import NamedTuple

from stub.diagnostics import notify
from stub.targets import futex
from stub.targets.api.requests import Point, PointKind
from stub.targets.arch.registers import Register
from stub.targets.linux.host import usage
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.points.record import Record, locate
from stub.targets.linux.points.space import SpacePoints
from stub.targets.linux.syscalls import timeouts
from stub.targets.linux.tracee import Call, State, Tracee
from stub.targets.linux.tracee.syscall import ERESTART_RESTARTBLOCK, ERESTARTNOHAND
from stub.targets.spans import PAGE, holding

# A call that no client waits for is given up after so long. It is looked at every so often.
_SECONDS_TO_FINISH, _SECONDS_BETWEEN_LOOKS = 30, 1
_WORDS_OF_CALLERS, _DEEPEST_CALL = 64, 1 << 23
_CRASHES = siginfo.FAULTS - {SIGTRAP} | {SIGABRT}


class Overwrite(NamedTuple):
    """Code at the program's entry point that the client has replaced, as for a displaced step."""

    address: int
    original: bytes


class _Snapshot(NamedTuple):
    regsets: dict[int, bytes]
    pc: int
    sp: int
    mask: int
    # The siginfo of a signal that the thread had stopped for, and has yet to get.
    signal: bytes | None


class _Call(NamedTuple):
    before: _Snapshot
    returns_to: int
    sp: int
    # These are the return addresses of the frames that the call was made on top of, by place.
    callers: dict[int, int]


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
        self._running_since = self._next_look = 0.0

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
                place = registers.pc, registers.sp, ptrace.get_sigmask(self._tracee.tid)
                self._before = _Snapshot(registers.save_all(), *place, signal)
        self._written.setdefault(register, old)

    def note_read(self) -> None:
        if self._before:
            self._before = self._displaced = None

    def note_resume(self, copy: Overwrite | None) -> None:
        self._calls = list(filter(self._is_live, self._calls))
        self._displaced = self._displacement(copy)
        if self._before and self._tracee.registers.sp < self._before.sp:
            self._note_call(self._before)
        self._before, self.are_open = None, bool(self._calls or self._displaced)

    def _note_call(self, before: _Snapshot) -> None:
        """gdb begins a call with a breakpoint at its return address."""
        tracee, space, returns_to = self._tracee, self._points.space, self._return_address()
        if self._points.table.has_client_breakpoint(returns_to):
            code = [region for region in space.regions() if region.protection & PROT_EXEC]
            words = enumerate(tracee.read_words(before.sp, _WORDS_OF_CALLERS))
            mask = tracee.arch.linkage.address_mask
            callers = {index: word for index, word in words if holding(code, word & mask)}
            self._calls.append(_Call(before, returns_to, tracee.registers.sp, callers))

    def _is_live(self, call: _Call) -> bool:
        """A `longjmp`, an exception or the client may have taken the thread out of the call."""
        tracee = self._tracee
        if not tracee.state.is_stopped or self._has_returned(call):
            return True
        stack, sp = holding(self._points.space.regions(), call.sp), tracee.registers.sp
        if stack and call.sp < sp < stack.end:
            return False
        words = tracee.read_words(call.before.sp, _WORDS_OF_CALLERS)
        # A function may change a pointer to code among its callers' variables, but hardly all.
        kept = sum(words[index] == word for index, word in call.callers.items())
        return 2 * kept >= len(call.callers) and self._keeps_return_address(call)

    def _keeps_return_address(self, call: _Call) -> bool:
        tracee, linkage = self._tracee, self._tracee.arch.linkage
        if linkage.link is None:
            return tracee.read_words(call.sp, 1)[0] == call.returns_to
        depth = call.sp - tracee.registers.sp
        count = (depth if 0 <= depth < _DEEPEST_CALL else PAGE) // tracee.arch.word_size
        saved = tracee.read_words(call.sp - count * tracee.arch.word_size, count)
        kept = (tracee.registers.get(linkage.link), *saved)
        return any(word & linkage.address_mask == call.returns_to for word in kept)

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
        self._calls = list(filter(self._is_live, self._calls))
        while self._calls and (
            (crashed := self._has_crashed()) or self._has_returned(self._calls[-1])
        ):
            self._restore(self._calls.pop().before, with_mask=crashed)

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
        sp = min(sp for sp, (call, _) in self._orphans.items() if self._has_returned(call))
        self._finish(sp, with_mask=False)
        return True

    def unwind_if_crashed(self, number: int) -> bool:
        """A program that handles the signal may well have raised it on purpose."""
        if not (self._orphans and number in _CRASHES) or self._tracee.signals.has_handler(number):
            return False
        self._forget_dead_orphans()
        if crashed := bool(self._orphans):
            self._finish(min(self._orphans), with_mask=True)
        return crashed

    def unwind_if_overdue(self) -> None:
        """Call this before each resume. The thread is lost to the program while the call lasts."""
        if not self._orphans:
            return
        tracee, now = self._tracee, time.monotonic()
        self._running_since = self._running_since or now
        if now >= self._next_look and not tracee.state.in_syscall:
            self._next_look = now + _SECONDS_BETWEEN_LOOKS
            self._forget_dead_orphans()
            is_overdue = now - self._running_since >= _SECONDS_TO_FINISH
            if self._orphans and (is_overdue or self._is_stuck()):
                notify(f"thread {tracee.tid} is stuck in gdb's call, and is taken out of it")
                self._finish(max(self._orphans), with_mask=True)
        if self._orphans:
            self._points.space.tracer.interrupt_at(tracee, self._next_look)

    def _is_stuck(self) -> bool:
        """It sleeps for longer than we wait, or for a lock that no other thread can release."""
        tracee, blocked = self._tracee, usage.blocked_call(self._tracee)
        if not (blocked and blocked.arguments):
            return False
        if "nanosleep" in blocked.name:
            timeout = timeouts.in_arguments(tracee, Call(0, blocked.name, blocked.arguments, 0))
            return timeout is not None and timeout.seconds > _SECONDS_TO_FINISH
        _, operation, _, timeout_address, *_ = blocked.arguments
        is_endless = blocked.name.startswith("futex") and not timeout_address
        is_alone = bool(operation & futex.PRIVATE) and len(self._points.space.threads) == 1
        return blocked.name == "pause" or (is_endless and is_alone)

    def _forget_dead_orphans(self) -> None:
        for sp in [sp for sp, (call, _) in self._orphans.items() if not self._is_live(call)]:
            self._points.table.withdraw(self._orphans.pop(sp)[1])

    def _finish(self, sp: int, with_mask: bool) -> None:
        self._restore(self._orphans[sp][0].before, with_mask)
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
        return number == SIGABRT or (siginfo.is_fault(info) and number in _CRASHES)

    def _restore(self, snapshot: _Snapshot, with_mask: bool = False) -> None:
        """A function that is cut off cannot unblock the signals that it has blocked."""
        tracee, info = self._tracee, snapshot.signal
        if with_mask:
            ptrace.set_sigmask(tracee.tid, snapshot.mask)
        tracee.registers.restore_all(snapshot.regsets)
        tracee.signals.replace_received(None)
        if info and not siginfo.is_fault(info) and siginfo.number_of(info) != SIGINT:
            tracee.signals.deliver(siginfo.number_of(info), info)
        # The kernel has forgotten how to go on with a sleep if the function has slept too.
        if tracee.syscall_result() == -ERESTART_RESTARTBLOCK:
            tracee.set_syscall_result(-ERESTARTNOHAND)
        if tracee.state is State.SYSCALL_EXIT:  # Only at this other stop is a call restarted.
            self._points.injector.remote(tracee).reach_event_stop()
