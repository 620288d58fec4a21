"""One traced thread as the kernel sees it. It knows nothing of points or of the client."""

from functools import partial

from stub.targets import TargetError
from stub.targets.api.requests import ThreadId
from stub.targets.arch import Architecture, instructions, triggers
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.tracee.clock import Clock
from stub.targets.linux.tracee.handlers import Handlers
from stub.targets.linux.tracee.registers import Registers
from stub.targets.linux.tracee.rseq import Rseq
from stub.targets.linux.tracee.signals import Signals
from stub.targets.linux.tracee.state import BORN, SEIZED, Mode, Plan, State
from stub.targets.linux.tracee.syscall import RESTARTS, Reader, Syscall
from stub.targets.linux.tracee.triggers import Triggers
from stub.targets.spans import span, untagged

_SYSCALL_EXIT = State.SYSCALL_EXIT


class Tracee:
    """The tracer owns `state`, `plan`, `interrupted` and `in_vfork`."""

    def __init__(
        self, identity: ThreadId, arch: Architecture, read: Reader, attached: bool, plan: Plan
    ) -> None:
        self.pid, self.tid = pid, tid = identity
        self.arch = arch
        self.read = read  # It gives the program's own bytes, without our traps.
        self.attached = attached
        self._options = ptrace.options_for(attached, leader=tid == pid)
        self.state = State.RUNNING
        self.plan = plan
        # Whether we have asked it to stop since it was last resumed.
        self.interrupted = plan is SEIZED
        # A thread that waits in vfork cannot be stopped, but it runs no code either.
        self.in_vfork = False
        self.registers = Registers(tid, arch, self.check_stopped)
        self.signals = Signals(tid)
        self.syscall = Syscall(tid, arch, self.registers, read)
        self.triggers = Triggers(tid, arch.triggers)
        self.rseq = Rseq(tid, arch, self.registers, read)
        self.handlers = Handlers(read, is_newborn=plan is BORN and tid != pid)
        self.clock = Clock()

    @property
    def gone(self) -> bool:
        return self.state is State.GONE

    def check_stopped(self) -> None:
        if self.state.is_running:
            raise TargetError(f"thread {self.tid} is running")
        if not self.state.is_stopped:
            raise ptrace.ThreadGone(self.tid)

    def set_options(self, extra: int = 0) -> None:
        ptrace.set_options(self.tid, self._options | extra)

    def code_ahead(self) -> bytes:
        return self.read(self.registers.pc, instructions.LOOKAHEAD)

    def accesses_ahead(self, code: bytes) -> list[instructions.Access] | None:
        """Return what `code`, which is at the PC, is about to touch, or None if that is unknown."""
        found = self.arch.instructions.accesses(code, self.registers.pc, self.registers.get_named)
        return found and [access._replace(address=untagged(access.address)) for access in found]

    def read_words(self, address: int, count: int, size: int = 0) -> list[int]:
        """Read what a pointer of the program's leads to. What cannot be read counts as zero."""
        size, order = size or self.arch.word_size, self.arch.byte_order
        data = self.read(untagged(address), count * size)
        return [int.from_bytes(data[i : i + size], order) for i in range(0, count * size, size)]

    def has_shadow_stack(self) -> bool:
        return self.arch.linkage.has_shadow_stack(partial(ptrace.probe_regset, self.tid))

    def step_targets(self, code: bytes) -> list[int] | None:
        """Return where traps must go to step `code`, or None if the kernel can step it."""
        registers = self.registers
        return self.arch.instructions.step_targets(code, registers.pc, registers.get_named)

    def fired_triggers(self) -> list[triggers.Trigger]:
        return self.triggers.fired(self._cause_of_sigtrap)

    def _cause_of_sigtrap(self) -> triggers.Cause | None:
        if not (info := self.signals.received):
            return None
        code, address = siginfo.number_and_code(info)[1], siginfo.fault_address(info)
        pc = self.registers.pc
        return triggers.Cause(pc, code, address, lambda: self.accesses_ahead(self.code_ahead()))

    def syscall_result(self) -> int | None:
        """Return the result of the call that the thread is leaving, if it is leaving one."""
        abi, get = self.arch.syscalls, self.registers.get
        can_tell = not (self.state.in_syscall or abi.rewinds_before_stop)
        is_leaving = self.state is _SYSCALL_EXIT or (can_tell and get(abi.current, True) >= 0)
        return get(abi.result, signed=True) if is_leaving else None

    def set_syscall_result(self, result: int) -> None:
        self.registers.set(self.arch.syscalls.result, result)

    def will_restart_syscall(self) -> bool:
        return self.syscall_result() in RESTARTS

    def was_cut_short(self) -> bool:
        """Whether the thread seems to have been woken from a call that it will make again."""
        already_rewound = self.arch.syscalls.rewinds_before_stop
        if already_rewound and self.state in (State.SIGNAL_STOP, State.EVENT_STOP):
            return self.goes_on_in_kernel()
        return self.will_restart_syscall()

    def goes_on_in_kernel(self, code: bytes = b"") -> bool:
        """Whether the next thing that the thread does is all or part of a system call."""
        if self.state.in_syscall or self.will_restart_syscall():
            return True
        return (code or self.code_ahead()).startswith(self.arch.syscalls.instructions)

    def enters_handler(self) -> bool:
        """Whether resuming the thread now would start a signal handler."""
        if not self.signals.owed or self.state is not State.SIGNAL_STOP:
            return False
        is_held = self.syscall.must_reenter or self.clock.respite_ends
        return not is_held and self.signals.first_has_handler()

    def note_handler_entry(self) -> None:
        """The frame shows the thread's alternate stack, even one that is now disarmed."""
        sp, offset = self.registers.sp, self.arch.trap_abi.context_at
        if offset is None:
            self.handlers.note_entry(sp, self.arch.word_size, None)
            return
        _flags, _link, start, _mode, size = words = self.read_words(sp + offset, 5)
        self.handlers.note_entry(sp + offset, len(words) * self.arch.word_size, span(start, size))

    def has_blocked(self, number: int) -> bool | None:
        """Whether a signal that the kernel has just forced was blocked, or None if that is unknown.

        Forcing unblocks it. Filters let a thread block all of our faults unseen, or none, and the
        others then tell which it has done.
        """
        known, own = self.signals.known_mask, siginfo.bit(number)
        if known is None:
            return None
        if self.plan.mode is Mode.FILTERED:
            others = ptrace.get_sigmask(self.tid) & siginfo.OUR_FAULT_BITS & ~own
            if others != known & siginfo.OUR_FAULT_BITS & ~own:
                return bool(others)
        return bool(known & own)

    def may_be_leaving_call(self) -> bool:
        """Whether a signal could be one that the thread's latest call has unblocked or sent."""
        abi = self.arch.syscalls
        if not abi.rewinds_before_stop:
            return self.syscall_result() is not None
        length = len(abi.instructions[0])
        has_returned = (
            self.syscall.current.name == "rt_sigreturn" and not self.plan.mode.is_unobserved
        )
        return (
            not has_returned and self.read(self.registers.pc - length, length) in abi.instructions
        )

    def take_signal(self) -> int:
        return self.signals.take(self.state is State.SIGNAL_STOP)
