"""One traced thread: its registers, its signals, and where in the kernel it stands."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from signal import SIGSTOP, SIGTRAP, SIGTSTP, SIGTTIN, SIGTTOU
from typing import TYPE_CHECKING, NamedTuple

from stub.targets import TargetError
from stub.targets.api.activity import BlockedCall, Usage
from stub.targets.api.requests import Action, Motion, ThreadId
from stub.targets.api.stops import BreakpointHit, Signalled, Stepped, Stop, WatchpointHit
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register
from stub.targets.linux import procfs, ptrace, siginfo
from stub.targets.linux.clock import ThreadClock
from stub.targets.linux.outbox import Outbox, Signal

if TYPE_CHECKING:
    from stub.targets.linux.points.triggers import ThreadTriggers
    from stub.targets.linux.process import LinuxProcess

ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 512, 513, 514, 516
# Results that the kernel turns into a restart of the call, unless a signal handler runs.
RESTARTS = frozenset({-ERESTARTSYS, -ERESTARTNOINTR, -ERESTARTNOHAND, -ERESTART_RESTARTBLOCK})
MANY_THREADS = 32
STOP_SIGNALS = (SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU)
_AT_THE_PC = (BreakpointHit, Stepped, WatchpointHit)


class Place(Enum):
    """Where a stopped thread stands. Only at SIGNAL can ptrace hand it a signal."""

    SIGNAL = auto()
    PAUSE = auto()
    ENTRY = auto()  # of a system call
    MIDWAY = auto()  # through a fork, clone or exec
    EXIT = auto()  # of a system call


class Call(NamedTuple):
    number: int
    name: str
    arguments: tuple[int, ...]
    pc: int


NO_CALL = Call(-1, "", (0,) * 6, 0)


def name_call(arch: Architecture, fields: tuple[int, ...] | None) -> Call:
    if fields is None:
        return NO_CALL
    return Call(fields[1], arch.syscalls.names.get(fields[1], ""), fields[2:], fields[0])


class LinuxThread:
    def __init__(self, process: LinuxProcess, tid: int) -> None:
        self.process = process
        self.tid = tid
        self.id = ThreadId(process.pid, tid)
        self.report_clone = self.report_exit = False

        # As the client sees it. Without a request, the thread is to stay where it is.
        self.request: Action | None = None
        self.unreported: deque[Stop] = deque()
        self.late_hits: list[Stop] = []  # to report once gdb has stepped the access
        self.last_stop: Stop | None = None
        self.hidden = False  # a child whose birth the client has yet to hear of

        # As the kernel sees it.
        self.running = True
        self.gone = False
        self.clock = ThreadClock()
        self.place = Place.PAUSE
        self.call = NO_CALL  # the latest that it was seen to be in
        self.blocked_in: Call | None = None  # just before we interrupted it, where that is needed
        self.changed_in_call: list[range] = []  # memory with watched bytes that it may have changed
        self.timed_call: tuple[Call, float] | None = None  # and when it is to time out
        # It must make its interrupted call again before it is given any signal.
        self.must_reenter = False
        self.interrupted = False  # by us, since it was last started
        self.asleep = False  # it was, in a system call, when we stopped it
        self.newborn = False
        self.just_seized = False  # a second interrupt would stop it again as soon as it runs
        self.restarting = False  # its next system call only resumes one that we interrupted
        self.job_stopped = False
        self.vfork_child: LinuxProcess | None = None

        # How it was last started.
        self.stepping = False
        self.stepped_code = b""  # in that step
        self.entering_handler = False
        self.retired_guards = 0
        self.leashed = False  # it will stop again before it runs any code that we have not seen
        self.mask_to_restore: int | None = None
        self.mask_last_seen = 0
        self.known_mask: int | None = 0  # None if it may have changed unseen
        self.passing: int | None = None  # a breakpoint that has had its turn and must be passed
        # The PC and SP at a reported breakpoint where an agent has already acted.
        self.acted_at: tuple[int, int] | None = None
        self.detour: int | None = None  # a copy of its next instruction, to run instead
        self.careful_steps = 0  # to make without data triggers, looking at each access first
        self.triggers: ThreadTriggers | None = None

        self.siginfo: bytes | None = None  # of the signal that it stopped for
        self.outbox = Outbox()
        self._info_written: bytes | None = None
        self._regsets: dict[int, bytearray] = {}
        self._name_and_core: tuple[bytes, int | None] = (b"", None)
        self._good_until = 0.0
        self._dirty: set[int] = set()

    def name_and_core(self) -> tuple[bytes, int | None]:
        """Of very many sleepers, each is looked up at most once a second."""
        now = time.monotonic()
        if not (
            self.asleep and len(self.process.threads) > MANY_THREADS and now < self._good_until
        ):
            self._name_and_core, self._good_until = procfs.name_and_core(self.tid), now + 1
        return self._name_and_core

    def own_tid(self) -> int:
        with suppress(TargetError, KeyError):  # it has exited, or the kernel has no namespaces
            return int(procfs.status(self.tid)[b"NSpid"].split()[-1])
        return self.tid

    def blocked_call(self) -> BlockedCall | None:
        from stub.targets.linux import usage

        return usage.blocked_call(self)

    def usage(self) -> Usage:
        from stub.targets.linux import usage

        return usage.usage(self)

    def _check_stopped(self) -> None:
        if self.gone:
            raise ptrace.ThreadGone(self.tid)
        if self.running:
            raise TargetError(f"thread {self.tid} is running")

    # Registers are fetched once per stop, and written back when the thread runs.

    def regset(self, note: int, size: int) -> bytearray:
        block = self._regsets.get(note)
        if block is None:
            self._check_stopped()
            try:
                block = ptrace.get_regset(self.tid, note, size)
            except ptrace.PtraceFailed:
                if note not in self.process.arch.register_file.dormant_notes:
                    raise
                block = bytearray(size)
            self._regsets[note] = block
        return block

    def replace_regset(self, note: int, block: bytearray) -> None:
        self._regsets[note] = block
        self._dirty.add(note)

    def read_registers(self, registers: Sequence[Register]) -> list[bytes]:
        regset = self.regset
        return [register.read(regset(*register.regset)) for register in registers]

    @property
    def writing(self) -> LinuxThread:
        return self

    def write_register(self, register: Register, value: bytes) -> None:
        """For the client, which must hear at once if the kernel refuses the value."""
        if [value] == self.read_registers([register]):
            return
        if register is self.process.arch.pc:
            self.face_breakpoint()
            self.unreported = deque(s for s in self.unreported if not isinstance(s, _AT_THE_PC))
        self._store(register, value)
        try:
            self._flush()
        except TargetError:
            self._regsets.clear()
            raise
        if self.place is Place.ENTRY:
            self.note_entry()

    def get(self, register: Register, signed: bool = False) -> int:
        data = register.read(self.regset(*register.regset))
        return int.from_bytes(data, self.process.arch.byte_order, signed=signed)

    def get_named(self, name: str) -> int:
        return self.get(self.process.arch.register_file.by_name[name])

    def set(self, register: Register, value: int) -> None:
        value %= 1 << 8 * register.size
        self._store(register, value.to_bytes(register.size, self.process.arch.byte_order))

    def _store(self, register: Register, value: bytes) -> None:
        register.write(self.regset(*register.regset), value)
        self._dirty.add(register.regset.note)

    def _flush(self) -> None:
        while self._dirty:
            note = self._dirty.pop()
            ptrace.set_regset(self.tid, note, self._regsets[note])

    def release_registers(self) -> None:
        """Write back what has changed, for the thread is about to run."""
        self._flush()
        self._regsets.clear()

    @property
    def pc(self) -> int:
        return self.get(self.process.arch.pc)

    def thread_pointer(self) -> int:
        return self.process.arch.tls.thread_pointer(self.regset, self.get)

    def face_breakpoint(self) -> None:
        """Let a breakpoint at the PC stop the thread again, whatever mechanism serves it."""
        self.passing = None
        self.set_resume_flag(False)

    def set_resume_flag(self, wanted: bool) -> None:
        """Whether to run past an execute trigger at the PC, on a CPU that can be told to."""
        self.process.arch.triggers.set_passing(self, wanted)

    def is_to_step(self) -> bool:
        """Whether the client's request, or a trace, calls for a step just now."""
        if (collector := self.process.space.collector) and self in collector.stepping:
            return True
        if self.request is None or self.request.motion is not Motion.STEP:
            return False
        return not self.process.space.ranges.runs_free(self)

    # System calls

    def note_entry(self) -> None:
        self.call = name_call(self.process.arch, ptrace.entered_call(self.tid))

    def call_in_progress(self) -> Call:
        """The call that the thread is in, whether or not its entry was seen."""
        return name_call(self.process.arch, procfs.blocked_call(self.tid))

    def call_result(self) -> int | None:
        """What the call that the thread is leaving returns, if it is leaving one."""
        abi = self.process.arch.syscalls
        if self.place is not Place.EXIT:
            inside = self.place is Place.ENTRY or self.place is Place.MIDWAY
            if inside or abi.rewinds_before_stop or self.get(abi.current, signed=True) < 0:
                return None
        return self.get(abi.result, signed=True)

    def will_restart_call(self) -> bool:
        return self.call_result() in RESTARTS

    def was_cut_short(self) -> bool:
        """Whether it seems to have been woken from a call that it will make again."""
        forgotten = self.process.arch.syscalls.rewinds_before_stop
        if forgotten and self.place in (Place.SIGNAL, Place.PAUSE):
            return self.goes_on_in_kernel()
        return self.will_restart_call()

    def goes_on_in_kernel(self, code: bytes = b"") -> bool:
        """Whether the next thing that the thread does is all or part of a system call."""
        if self.place in (Place.ENTRY, Place.MIDWAY) or self.will_restart_call():
            return True
        instructions = self.process.arch.syscalls.instructions
        return (code or self.process.space.read(self.pc, 4)).startswith(instructions)

    # Signals

    def read_siginfo(self) -> bytes:
        self._check_stopped()
        info, stop = self.siginfo, self.last_stop
        number = stop.signal if isinstance(stop, Signalled) else SIGTRAP
        if info is None or (
            stop and not self.has_received(number) and info is not self._info_written
        ):
            # No such signal was sent: the stop came by a means of our own.
            code = siginfo.TRAP_BRKPT if number == SIGTRAP else siginfo.SI_USER
            info = siginfo.make(number, code, self.pc if number == SIGTRAP else 0)
        return siginfo.to_program(info, self.process.arch.word_size)

    def write_siginfo(self, data: bytes) -> None:
        self._check_stopped()
        self.siginfo = self._info_written = siginfo.from_program(data, self.process.arch.word_size)

    def deliver(self, number: int) -> None:
        """Hand the thread a signal when it next runs, with the siginfo it came with."""
        self.outbox.append(Signal(number, self.siginfo if self.has_received(number) else None))

    def has_received(self, number: int) -> bool:
        return self.siginfo is not None and siginfo.number_and_code(self.siginfo)[0] == number

    def shows_job_stop(self, number: int) -> bool:
        """Whether the client was last told of this signal's effect, rather than of its arrival."""
        shown = number in STOP_SIGNALS and self.last_stop == Signalled(self.id, number)
        return shown and not self.has_received(number)

    def take_signal(self) -> int:
        """Empty the outbox. Return the one signal, if any, that ptrace can hand over itself."""
        return self.outbox.take(self.tid, directly=self.place is Place.SIGNAL)

    def enters_handler(self) -> bool:
        """Whether running the thread now would start a signal handler."""
        if not self.outbox or self.place is not Place.SIGNAL or self.must_reenter:
            return False
        return self.outbox.first_has_handler(self.tid)

    # The user area, for debug registers

    def peek_user(self, offset: int) -> int:
        return ptrace.request(ptrace.PEEKUSER, self.tid, offset)

    def poke_user(self, offset: int, value: int) -> None:
        ptrace.request(ptrace.POKEUSER, self.tid, offset, value)
