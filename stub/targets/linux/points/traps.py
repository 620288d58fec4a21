"""Trap instructions in the program's code, and the bytes that they replace."""

from bisect import bisect_left, insort

from stub.targets.linux.memory import Memory


class Traps:
    def __init__(self, memory: Memory, instruction: bytes) -> None:
        self._memory = memory
        self._instruction = instruction
        self.planted: dict[int, bytes] = {}
        self._addresses: list[int] = []
        # A thread may have hit one of these, or forked, just before it was lifted.
        self._lifted: dict[int, bytes] = {}

    def plant(self, address: int) -> None:
        original = self._memory.read(address, len(self._instruction))
        self._memory.write(address, self._instruction)
        self._note(address, original)

    def _note(self, address: int, original: bytes) -> None:
        self.planted[address] = original
        insort(self._addresses, address)

    def lift(self, address: int) -> None:
        original = self._lifted[address] = self.planted.pop(address)
        del self._addresses[bisect_left(self._addresses, address)]
        # If the trap is gone, so is the code it stood for, and the old bytes would be stale.
        if self.is_trap(address):
            self._memory.write(address, original)

    def is_trap(self, address: int) -> bool:
        return self._memory.read(address, len(self._instruction)) == self._instruction

    def is_ours(self, address: int) -> bool:
        """Whether a thread that trapped here hit a trap that we put there."""
        return address in self.planted or (address in self._lifted and not self.is_trap(address))

    def forget_lifted(self) -> None:
        self._lifted.clear()

    def inherit(self, parent: "Traps") -> None:
        """Find the traps that a fork has copied."""
        for address, original in (parent._lifted | parent.planted).items():
            if self.is_trap(address):
                self._note(address, original)

    def _within(self, address: int, length: int) -> list[int]:
        first = bisect_left(self._addresses, address - len(self._instruction) + 1)
        return self._addresses[first : bisect_left(self._addresses, address + length, first)]

    def read(self, address: int, length: int) -> bytes:
        """Read the program's own bytes."""
        data = self._memory.read(address, length)
        traps = self._within(address, len(data))
        if not traps:
            return data
        clean = bytearray(data)
        for trap in traps:
            if self.is_trap(trap):
                _overlay(clean, address, self.planted[trap], trap)
        return bytes(clean)

    def write(self, address: int, data: bytes) -> None:
        """Write under the traps, which stay."""
        traps = self._within(address, len(data))
        patched = bytearray(data)
        for trap in traps:
            _overlay(patched, address, self._instruction, trap)
        self._memory.write(address, bytes(patched))
        for trap in traps:
            original = bytearray(self.planted[trap])
            _overlay(original, trap, data, address)
            self.planted[trap] = bytes(original)


def _overlay(base: bytearray, base_address: int, patch: bytes, patch_address: int) -> None:
    start = max(base_address, patch_address)
    end = min(base_address + len(base), patch_address + len(patch))
    base[start - base_address : end - base_address] = patch[
        start - patch_address : end - patch_address
    ]
