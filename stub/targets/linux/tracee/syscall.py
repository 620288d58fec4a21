"""The system call that a thread is in."""

from collections.abc import Sequence
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.tracee.registers import Registers

ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 512, 513, 514, 516
# The kernel turns these results into a restart of the call, unless a signal handler runs.
RESTARTS = frozenset({-ERESTARTSYS, -ERESTARTNOINTR, -ERESTARTNOHAND, -ERESTART_RESTARTBLOCK})
SPAWNS = frozenset({"fork", "vfork", "clone", "clone3"})


class Call(NamedTuple):
    number: int
    name: str
    arguments: tuple[int, ...]
    pc: int


NO_CALL = Call(-1, "", (0,) * 6, 0)


class Syscall:
    def __init__(self, tid: int, arch: Architecture, registers: Registers) -> None:
        self._tid = tid
        self._abi = arch.syscalls
        self._registers = registers
        # The latest call that the thread was seen to be in.
        self.current = NO_CALL
        # The call that it slept in when we interrupted it, on CPUs where the kernel forgets that.
        self.before_interrupt = NO_CALL
        # The thread must make its interrupted call again before it is given any signal.
        self.must_reenter = False

    def entering(self) -> Call:
        """Ask the kernel which call this is, at a syscall-enter-stop."""
        return self._named(ptrace.entered_call(self._tid))

    def in_progress(self) -> Call:
        """Ask /proc which call the thread is in, whether or not its entry was seen."""
        return self._named(procfs.blocked_call(self._tid))

    def note(self, call: Call) -> None:
        self.current = call

    def note_interrupt(self, blocked_call: tuple[int, ...] | None) -> None:
        self.before_interrupt = self._named(blocked_call)

    def require_reentry(self, required: bool = True) -> None:
        self.must_reenter = required

    def aim(self, pc: int, number: int, arguments: Sequence[int]) -> None:
        """Set the registers so that the thread makes a call with the instruction at `pc`."""
        registers, abi = self._registers, self._abi
        registers.set_pc(pc)
        registers.set(abi.current, -1)
        registers.set(abi.number, number)
        for register, value in zip(abi.arguments, arguments, strict=False):
            registers.set(register, value)

    def rewind(self, number: int, arguments: Sequence[int]) -> None:
        """Move a thread that stands just after a system call instruction back onto it."""
        self.aim(self._registers.pc - len(self._abi.instructions[0]), number, arguments)

    def _named(self, fields: tuple[int, ...] | None) -> Call:
        if fields is None:
            return NO_CALL
        return Call(fields[1], self._abi.names.get(fields[1], ""), fields[2:], fields[0])
