"""A thread's registers. They are fetched once for each stop, and written back when it runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from stub.targets import TargetError
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register
from stub.targets.linux.kernel import ptrace


@cache
def _plain_places(arch: Architecture) -> dict[str, slice]:
    """Where the general registers lie, by name. Emulation uses them too often for `Register`."""
    general = (each for each in arch.register_file.registers if each.regset == arch.pc.regset)
    return {r.name: slice(r.offset, r.offset + r.size) for r in general if not (r.load or r.store)}


class Registers:
    def __init__(self, tid: int, arch: Architecture, check_stopped: Callable[[], None]) -> None:
        self._tid = tid
        self._arch = arch
        self._check_stopped = check_stopped
        self._regsets: dict[int, bytearray] = {}
        self._dirty: set[int] = set()
        self._pc: int | None = None
        self._general, self._order = arch.pc.regset.note, arch.byte_order
        self._places = _plain_places(arch)

    def regset(self, note: int, size: int) -> bytearray:
        block = self._regsets.get(note)
        if block is None:
            self._check_stopped()
            try:
                block = ptrace.get_regset(self._tid, note, size)
            except ptrace.PtraceFailed:
                if note not in self._arch.register_file.dormant_notes:
                    raise
                block = bytearray(size)
            self._regsets[note] = block
        return block

    def save_general(self) -> bytearray:
        return self.regset(*self._arch.pc.regset)[:]

    def restore_general(self, saved: bytearray) -> None:
        self._regsets[self._arch.pc.regset.note] = saved
        self._dirty.add(self._arch.pc.regset.note)
        self._pc = None

    def save_all(self) -> dict[int, bytes]:
        self._flush()
        notes = dict.fromkeys(each.regset.note for each in self._arch.register_file.registers)
        found = {note: ptrace.probe_regset(self._tid, note) for note in notes}
        return {note: block for note, block in found.items() if block is not None}

    def restore_all(self, saved: Mapping[int, bytes]) -> None:
        self.release()
        for note, block in saved.items():
            if ptrace.probe_regset(self._tid, note) != block:
                ptrace.set_regset(self._tid, note, block)

    def read(self, registers: Sequence[Register]) -> list[bytes]:
        regset = self.regset
        return [register.read(regset(*register.regset)) for register in registers]

    def get(self, register: Register, signed: bool = False) -> int:
        block = self._regsets.get(register.regset.note) or self.regset(*register.regset)
        start = register.offset
        data = register.load(block) if register.load else block[start : start + register.size]
        return int.from_bytes(data, self._order, signed=signed)

    def get_named(self, name: str) -> int:
        if (place := self._places.get(name)) and (block := self._regsets.get(self._general)):
            return int.from_bytes(block[place], self._order)
        return self.get(self._arch.register_file.by_name[name])

    @property
    def pc(self) -> int:
        """Each stop asks for the PC many times."""
        if self._pc is None:
            self._pc = self.get(self._arch.pc)
        return self._pc

    @property
    def sp(self) -> int:
        return self.get(self._arch.sp)

    def set(self, register: Register, value: int) -> None:
        value %= 1 << 8 * register.size
        self._store(register, value.to_bytes(register.size, self._order))

    def set_named(self, name: str, value: int) -> None:
        """The value must fit."""
        if (place := self._places.get(name)) and (block := self._regsets.get(self._general)):
            block[place] = value.to_bytes(place.stop - place.start, self._order)
            self._dirty.add(self._general)
            self._pc = None
        else:
            self.set(self._arch.register_file.by_name[name], value)

    def set_pc(self, address: int) -> None:
        address %= 1 << 8 * self._arch.pc.size
        self.set_named(self._arch.pc.name, address)
        self._pc = address

    def write_through(self, register: Register, value: bytes) -> None:
        """Write a register at once, so that the caller hears if the kernel refuses the value."""
        self._store(register, value)
        try:
            self._flush()
        except TargetError:
            self._regsets.clear()
            raise

    def release(self) -> None:
        """Write back what has changed and forget the rest, because the thread is about to run."""
        if self._dirty:
            self._flush()
        self._regsets.clear()
        self._pc = None

    def _store(self, register: Register, value: bytes) -> None:
        register.write(self.regset(*register.regset), value)
        self._dirty.add(register.regset.note)
        self._pc = None

    def _flush(self) -> None:
        while self._dirty:
            note = self._dirty.pop()
            ptrace.set_regset(self._tid, note, self._regsets[note])
