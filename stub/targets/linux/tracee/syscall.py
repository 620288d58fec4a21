"""The system call that a thread is in."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.arch import Architecture, SyscallAbi
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.tracee.registers import Registers

ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 512, 513, 514, 516
# The kernel turns these results into a restart of the call, unless a signal handler runs.
RESTARTS = frozenset({-ERESTARTSYS, -ERESTARTNOINTR, -ERESTARTNOHAND, -ERESTART_RESTARTBLOCK})
SPAWNS = frozenset({"fork", "vfork", "clone", "clone3"})
_AUDIT_ARCH_64BIT = 1 << 31
_MULTIPLEXED = {
    "ipc": {1: "semop", 4: "semtimedop", 21: "shmat", 22: "shmdt"},
    "socketcall": {
        3: "connect", 5: "accept", 9: "sendto", 10: "recvfrom", 11: "sendto", 12: "recvfrom",
        16: "sendmsg", 17: "recvmsg", 18: "accept4", 19: "recvmmsg", 20: "sendmmsg",
    },
}  # fmt: skip

Reader = Callable[[int, int], bytes]


class Call(NamedTuple):
    number: int
    name: str
    arguments: tuple[int, ...]
    pc: int
    # It is a 32-bit call from 64-bit code, with that ABI's numbers, registers and structures.
    is_compat: bool = False

    @property
    def operation(self) -> str:
        """i386 makes some calls through one of two others, whose first argument says which."""
        if self.name in _MULTIPLEXED:
            return _MULTIPLEXED[self.name].get(self.arguments[0] & 0xFFFF, self.name)
        return self.name


NO_CALL = Call(-1, "", (0,) * 6, 0)


class Syscall:
    def __init__(self, tid: int, arch: Architecture, registers: Registers, read: Reader) -> None:
        self._tid = tid
        self._abi = arch.syscalls
        self._registers = registers
        self._read = read
        # The latest call that the thread was seen to be in.
        self.current = NO_CALL
        # The call that it slept in when we interrupted it, on CPUs where the kernel forgets that.
        self.before_interrupt = NO_CALL
        # The thread must make its interrupted call again before it is given any signal.
        self.must_reenter = False
        # While it is in a call that the program did not make, these are the program's registers.
        self.before_extra_call: bytearray | None = None

    def abi_of(self, call: Call) -> SyscallAbi:
        return (call.is_compat and self._abi.compat) or self._abi

    def entering(self) -> Call:
        """Ask the kernel which call this is, at a syscall-enter-stop."""
        fields = ptrace.entered_call(self._tid)
        return self._named(fields[1:], not fields[0] & _AUDIT_ARCH_64BIT)

    def in_progress(self) -> Call:
        """Return the call that the thread is in, whether or not its entry was seen."""
        fields = procfs.blocked_call(self._tid)
        if fields is None:
            return self._in_registers()
        return self._named(fields, self._follows_compat_instruction(fields[0]))

    def _in_registers(self) -> Call:
        """/proc may deny us. Where the kernel rewinds calls, it hides their first argument."""
        abi, registers = self._abi, self._registers
        with suppress(TargetError):  # It is running, or has gone.
            number = -1 if abi.rewinds_before_stop else registers.get(abi.current, signed=True)
            if number >= 0:
                is_compat = self._follows_compat_instruction(registers.pc)
                arguments = map(registers.get, ((is_compat and abi.compat) or abi).arguments)
                return self._named((registers.pc, number, *arguments), is_compat)
        return NO_CALL

    def _follows_compat_instruction(self, pc: int) -> bool:
        code = self._abi.compat and self._abi.compat.instructions[0]
        return bool(code and self._read(pc - len(code), len(code)) == code)

    def note(self, call: Call) -> None:
        self.current = call

    def note_interrupt(self, blocked_call: tuple[int, ...] | None) -> None:
        self.before_interrupt = self._named(blocked_call, False) if blocked_call else NO_CALL

    def require_reentry(self, required: bool = True) -> None:
        self.must_reenter = required

    def begin_extra_call(self, saved: bytearray) -> None:
        self.before_extra_call = saved

    def end_extra_call(self) -> None:
        if self.before_extra_call:
            self._registers.restore_general(self.before_extra_call)
            self.before_extra_call = None

    def dispatch_outside(self, allowed: range) -> None:
        """Until `end_dispatch`, a call from other code raises SIGSYS, and is not made."""
        ptrace.set_dispatch(self._tid, ptrace.Dispatch(1, 0, allowed.start, len(allowed)))

    def end_dispatch(self) -> None:
        with suppress(ptrace.ThreadGone):
            ptrace.set_dispatch(self._tid, ptrace.Dispatch())

    def aim(self, pc: int, call: Call) -> None:
        """Set the registers so that the thread makes a call with the instruction at `pc`."""
        registers, abi = self._registers, self.abi_of(call)
        registers.set_pc(pc)
        registers.set(abi.current, -1)
        registers.set(abi.number, call.number)
        for register, value in zip(abi.arguments, call.arguments, strict=False):
            if not (call.is_compat and registers.get(register) % (1 << 32) == value):
                registers.set(register, value)

    def rewind(self, call: Call) -> None:
        """Move a thread that stands just after a system call instruction back onto it."""
        self.aim(self._registers.pc - len(self._abi.instructions[0]), call)

    def _named(self, fields: tuple[int, ...], is_narrow: bool) -> Call:
        pc, number, arguments, compat = fields[0], fields[1], fields[2:], self._abi.compat
        if is_narrow and compat:
            narrowed = tuple(argument % (1 << 32) for argument in arguments)
            return Call(number, compat.names.get(number, ""), narrowed, pc, True)
        return Call(number, self._abi.names.get(number, ""), arguments, pc)
