"""System calls that a borrowed thread makes for us, and our own memory for their arguments."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stub.targets.linux.inject.confinement import CallFailed, check_call
from stub.targets.linux.kernel import ptrace, siginfo
from stub.targets.linux.kernel.ptrace import Event, Status
from stub.targets.linux.tracee import AddressSpace, Call, State, Tracee
from stub.targets.spans import overlapping, span

MAP_FIXED_NOREPLACE = 0x100000
_SMALLEST = 1 << 16
# These are far from where the kernel puts the program's own mappings, so that those do not move.
_HINTS = {4: 0x3000_0000, 8: 0x20_0000_0000}


class RemoteSyscalls:
    def __init__(
        self, space: AddressSpace, tracee: Tracee, find_instruction: Callable[[Tracee, bytes], int]
    ) -> None:
        self.space = space
        self.tracee = tracee
        self._find_instruction = find_instruction
        self._abi = space.arch.syscalls
        # The call that the thread was entering, and will be entering again when it is given back.
        self.own_call = tracee.syscall.current if tracee.state is State.SYSCALL_ENTRY else None

    def replace_own_call(self, call: Call) -> None:
        self.own_call = call

    def call(self, name: str, *arguments: int) -> int:
        self.begin(name, *arguments)
        self.run_until(Event.SYSCALL)
        result = self.tracee.registers.get(self._abi.result, signed=True)
        if -4096 < result < 0:
            raise CallFailed(f"{name} in the process failed: {os.strerror(-result)}", -result)
        return result % (1 << 8 * self.space.arch.word_size)

    def map_file(self, hint: int, size: int, rights: int, flags: int, file: int) -> int:
        name = "mmap2" if "mmap2" in self._abi.numbers else "mmap"
        address = self.call(name, hint, size, rights, flags, file, 0)
        self.space.mappings_changed_elsewhere()
        return address

    def map_anonymous(self, hint: int, size: int, rights: int, flags: int = 0) -> int:
        return self.map_file(hint, size, rights, flags | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)

    def far_place(self, size: int) -> int:
        """If a hint is taken, the kernel fills a hole that the program may count on being empty."""
        address, regions = _HINTS[self.space.arch.word_size], self.space.regions()
        while taken := next(overlapping(regions, span(address, size)), None):
            address = taken.end
        return address

    def unmap(self, addresses: range) -> None:
        self.call("munmap", addresses.start, len(addresses))
        self.space.mappings_changed_elsewhere()

    def instruction(self) -> int:
        return self._find_instruction(self.tracee, self._abi.instructions[0])

    def begin(self, name: str, *arguments: int) -> None:
        check_call(name, arguments)
        self.enter(Call(self._abi.numbers[name], name, arguments, 0))

    def enter(self, call: Call) -> None:
        """Leave any call first, because inside one some kernels hide the first argument."""
        syscall = self.tracee.syscall
        if self.tracee.state is State.SYSCALL_ENTRY:
            self.skip_call()
        syscall.aim(self._find_instruction(self.tracee, syscall.abi_of(call).instructions[0]), call)
        self.run_until(Event.SYSCALL)

    def skip_call(self) -> None:
        """Turn the call into a harmless one. A seccomp filter could kill for an invalid number."""
        abi = self.tracee.syscall.abi_of(self.tracee.syscall.entering())
        self.tracee.registers.set(abi.current, abi.numbers["getpid"])
        self.run_until(Event.SYSCALL)

    def reach_event_stop(self) -> None:
        """The kernel restarts a call only on its way through signal delivery, which this takes."""
        ptrace.request(ptrace.INTERRUPT, self.tracee.tid)
        self.run_until(Event.STOP)

    def run_until(self, wanted: Event) -> None:
        tracer = self.space.tracer
        while (status := tracer.run_to_stop(self.tracee, ptrace.SYSCALL)).event is not wanted:
            if self.has_faulted(status):
                raise CallFailed(f"a call made in the process raised signal {status.value}")

    def has_faulted(self, status: Status) -> bool:
        """Look at a stop that was not wanted. A signal that was sent to the thread is kept."""
        if status.event is not Event.SIGNAL:
            return False
        info = ptrace.get_siginfo(self.tracee.tid)
        if not (siginfo.is_fault(info) or siginfo.is_from_perf(info)):
            self.tracee.signals.deliver(status.value, info)
        return siginfo.is_fault(info)


class Scratch:
    """Blocks are kept for reuse, because a thread cannot make calls for us at every stop."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self.free: list[int] = []

    def take_free(self, size: int) -> int | None:
        address = next((each for each in self.free if self._sizes[each] >= size), None)
        if address:
            self.free.remove(address)
        return address

    def take(self, remote: RemoteSyscalls, size: int) -> int:
        if address := self.take_free(size):
            return address
        size = max(_SMALLEST, 1 << (size - 1).bit_length())
        hint = remote.far_place(size)
        address = remote.map_anonymous(hint, size, mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            remote.call("madvise", address, size, mmap.MADV_DONTFORK)
        except BaseException:
            remote.unmap(span(address, size))
            raise
        self._sizes[address] = size
        return address

    def mapped(self) -> list[range]:
        return [span(address, size) for address, size in self._sizes.items()]

    def in_use(self) -> list[range]:
        return [each for each in self.mapped() if each.start not in self.free]

    def give_back(self, address: int) -> None:
        self.free.append(address)

    @contextmanager
    def borrowed(self, remote: RemoteSyscalls, size: int) -> Iterator[int]:
        address = self.take(remote, size)
        try:
            yield address
        finally:
            self.give_back(address)

    def give_up_free(self) -> list[range]:
        free, self.free = self.free, []
        return [span(address, self._sizes.pop(address)) for address in free]
