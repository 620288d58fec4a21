"""The process, the threads and the files of a core, as the Target protocol shows them."""

import errno
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.api.activity import BlockedCall, call_in_registers
from stub.targets.api.requests import ThreadId
from stub.targets.api.target import File
from stub.targets.arch.host import saved_architecture
from stub.targets.arch.registers import Register
from stub.targets.core.dump import NT_SIGINFO, Dump, SavedThread
from stub.targets.core.memory import CoreMemory
from stub.targets.files.process_files import WRITING_FLAGS, OpenFile, ProcessFiles, os_error
from stub.targets.formats.maps import Region, format_maps
from stub.targets.loader.libraries import first_export, loaded_files
from stub.targets.loader.memory import AT_ENTRY, AT_RANDOM, AT_SYSINFO_EHDR, Memory, read_auxv


class CoreFiles:
    """The pid may belong to another process by now, so its real /proc is never shown."""

    def __init__(self, pid: int, executable: bytes, proc: dict[bytes, Callable[[], bytes]]) -> None:
        self._proc_path = re.compile(rb"/+proc/+(?:%d|self)(?:/+task/+\d+)?(?:/+|$)(.*)" % pid)
        self._executable = executable
        self._proc = proc
        self._machine = ProcessFiles(None)

    def open(self, path: bytes, flags: int = os.O_RDONLY, mode: int = 0) -> File:
        if flags & WRITING_FLAGS:
            raise os_error(errno.EROFS)
        if make := self._proc.get(self._proc_name(path) or b""):
            file = OpenFile(os.memfd_create("proc"))
            file.write(0, make())
            return file
        return self._machine.open(self._real(path), flags)

    def stat(self, path: bytes, follow_symlinks: bool) -> os.stat_result:
        return self._machine.stat(self._real(path), follow_symlinks)

    def readlink(self, path: bytes) -> bytes:
        real = self._real(path)
        return real if self._proc_name(path) else self._machine.readlink(real)

    def unlink(self, path: bytes) -> None:
        raise os_error(errno.EROFS)

    def _proc_name(self, path: bytes) -> bytes | None:
        found = self._proc_path.match(path)
        return found[1] if found else None

    def _real(self, path: bytes) -> bytes:
        name = self._proc_name(path)
        if name not in (None, b"exe"):
            raise os_error(errno.ENOENT)
        return self._executable if name else path


class CoreProcess:
    attached = True  # so that gdb, on quitting, does not speak of killing it
    writing = points = counting = None

    def __init__(self, dump: Dump, program: bytes) -> None:
        self.pid = dump.pid
        self.name = dump.name
        # Some regsets are saved only for the threads that have used them.
        notes = {kind: note for each in dump.threads[::-1] for kind, note in each.notes.items()}
        self.arch = saved_architecture(notes.get)
        self.threads = {saved.tid: CoreThread(self, saved) for saved in dump.threads}
        self._dump = dump
        self._memory = CoreMemory(dump)
        self.read_memory = self._memory.read
        self._executable = self._choose_executable(program)
        proc = {
            b"maps": lambda: format_maps(self.regions()),
            b"cmdline": lambda: dump.command_line + b"\0",
            b"auxv": self.auxv,
        }
        self.files = CoreFiles(self.pid, self._executable, proc)

    def _choose_executable(self, program: bytes) -> bytes:
        mapping = self._memory.mapping_at(read_auxv(self).get(AT_ENTRY, 0))
        if not program:
            return mapping.path.removesuffix(b" (deleted)") if mapping else b""
        if mapping:
            self._memory.substitutes[mapping.path] = program
            if problem := self._memory.problem_with(mapping.path):
                given, original = os.fsdecode(program), os.fsdecode(mapping.path)
                raise TargetError(f"'{given}' {problem}. The core is of {original}")
        return os.path.abspath(program)

    def warn_of_unusable_files(self) -> None:
        """Warn only about ELF files. Data files and shared memory are often gone anyway."""
        for path in dict.fromkeys(mapping.path for mapping in self._dump.files):
            if self._memory.saved_head(path) and (problem := self._memory.problem_with(path)):
                is_program = path.removesuffix(b" (deleted)") == self._executable
                cure = "; name a copy of it as PROG" if is_program else ""
                warn(f"{os.fsdecode(path)} {problem}, so what the core omits of it is lost{cure}")

    def executable(self) -> bytes:
        if not self._executable:
            raise TargetError("the core file does not name its program")
        return self._executable

    def auxv(self) -> bytes:
        return self._dump.auxv

    def regions(self) -> Sequence[Region]:
        return self._regions

    @cached_property
    def _regions(self) -> list[Region]:
        auxv = read_auxv(self)
        labels = {
            auxv.get(AT_RANDOM, -1): b"[stack]",
            auxv.get(AT_SYSINFO_EHDR, -1): b"[vdso]",
            self._program_break() - 1: b"[heap]",
        }
        return self._memory.regions(labels)

    def _program_break(self) -> int:
        """A core does not record the break, so read glibc's copy. Return 0 if that is not found."""
        memory = Memory(self)
        libcs = [f for f in loaded_files(memory) if os.path.basename(f.name).startswith(b"libc.so")]
        with suppress(TargetError):
            if found := first_export(memory, libcs, "__curbrk"):
                return memory.word(found[1].address)
        return 0


class CoreThread:
    writing = None

    def __init__(self, process: CoreProcess, saved: SavedThread) -> None:
        self.process = process
        self.id = ThreadId(process.pid, saved.tid)
        self._notes = saved.notes

    def name_and_core(self) -> tuple[bytes, int | None]:
        """Only the leader's name is saved."""
        return (self.process.name if self.id.tid == self.id.pid else b""), None

    def own_tid(self) -> int:
        return self.id.tid

    def regset(self, note: int, size: int) -> bytearray:
        """A core leaves out the part of a regset that the thread has not used, so add zeros."""
        return bytearray(self._notes.get(note, b"").ljust(size, b"\0"))

    def get(self, register: Register) -> int:
        return int.from_bytes(self.read_registers([register])[0], self.process.arch.byte_order)

    def read_registers(self, registers: Sequence[Register]) -> list[bytes]:
        blocks = {regset: self.regset(*regset) for regset in {r.regset for r in registers}}
        return [register.read(blocks[register.regset]) for register in registers]

    def read_siginfo(self) -> bytes:
        if NT_SIGINFO not in self._notes:
            raise TargetError(f"the core file has no signal information for thread {self.id.tid}")
        return self._notes[NT_SIGINFO]

    def thread_pointer(self) -> int:
        return self.process.arch.tls.thread_pointer(self.regset, self.get)

    def blocked_call(self) -> BlockedCall | None:
        try:
            return call_in_registers(self.process.arch, self.get, self.process.read_memory)
        except TargetError:  # there is no code at the PC
            return None
