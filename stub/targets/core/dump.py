"""Opening a core file: what its notes say, or why it cannot be used."""

import os
import stat
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.arch.host import refuse_foreign
from stub.targets.arch.registers import NT_PRSTATUS
from stub.targets.elf import BadElf, headers

NT_PRPSINFO, NT_AUXV, NT_SIGINFO, NT_FILE = 3, 6, 0x53494749, 0x46494C45

_MAX_NOTES_SIZE = 1 << 30
_COMPRESSORS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zX": "xz",
    b"\x1f\x8b": "gzip",
}


class SavedThread(NamedTuple):
    tid: int
    signal: int
    # The thread's notes by type. NT_PRSTATUS is cut down to the registers, as ptrace gives it.
    notes: dict[int, bytes]


class FileMapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: bytes


@dataclass
class Dump:
    descriptor: int
    word_size: int
    loads: list[headers.Segment]
    pid: int = 0
    name: bytes = b""
    command_line: bytes = b""
    auxv: bytes = b""
    # The thread that got the signal comes first.
    threads: list[SavedThread] = field(default_factory=list)
    files: list[FileMapping] = field(default_factory=list)


def open_dump(path: bytes) -> Dump:
    try:
        return _read(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        cause = error.strerror
    except struct.error:
        cause = "its notes are damaged: one is too short"
    except (ValueError, BadElf) as error:
        cause = str(error)
    raise TargetError(f"Cannot use '{os.fsdecode(path)}' as a core file: {cause}")


def _read(descriptor: int) -> Dump:
    size = _checked_size(descriptor)

    def require(end: int) -> None:
        if end > size:
            raise ValueError(
                f"it is truncated: it has {size} bytes and needs at least {end}."
                " The disk was full, `ulimit -c` too low, or a copy cut short"
            )

    def read(offset: int, length: int) -> bytes:
        require(offset + length)
        return os.pread(descriptor, length, offset)

    header = headers.read_header(read)
    if header.type != headers.ET_CORE:
        raise ValueError("it is a program or a library, not a core. Write --core CORE COMM PROG")
    refuse_foreign(header.cpu)
    segments = headers.read_segments(read, header)
    require(max((s.offset + s.file_size for s in segments if s.file_size), default=0))
    loads = [s for s in segments if s.type == headers.PT_LOAD and s.memory_size]
    dump = Dump(descriptor, header.word_size, sorted(loads, key=lambda load: load.start))
    for segment in segments:
        if segment.type == headers.PT_NOTE:
            _take_notes(dump, read(segment.offset, min(segment.file_size, _MAX_NOTES_SIZE)))
    if not (dump.threads and dump.auxv):
        raise ValueError("its notes lack the threads or the auxiliary vector of a Linux process")
    dump.pid = dump.pid or dump.threads[0].tid
    return dump


def _checked_size(descriptor: int) -> int:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if not status.st_size:
        raise ValueError("it is empty: truncated to 0 bytes")
    start = os.pread(descriptor, 4, 0)
    for magic, tool in _COMPRESSORS.items():
        if start.startswith(magic):
            raise ValueError(f"it is compressed; unpack it with `{tool} -d`")
    return status.st_size


def _take_notes(dump: Dump, data: bytes) -> None:
    """A thread's notes follow its NT_PRSTATUS."""
    for owner, kind, contents in headers.notes(data):
        if owner not in (b"CORE", b"LINUX"):
            continue
        if kind == NT_PRSTATUS:
            dump.threads.append(_thread(contents, dump.word_size))
        elif kind == NT_PRPSINFO:  # what precedes these fields differs between CPUs
            dump.pid, name, command_line = struct.unpack("i12x16s80s", contents[-112:])
            dump.name, dump.command_line = name.partition(b"\0")[0], command_line.rstrip(b"\0 ")
        elif kind == NT_AUXV:
            dump.auxv = contents
        elif kind == NT_FILE:
            dump.files = _file_mappings(contents, dump.word_size)
        elif dump.threads:
            dump.threads[-1].notes[kind] = contents


def _thread(status: bytes, word_size: int) -> SavedThread:
    # Two signal masks lie between the signal and the id. Three ids and four times follow.
    layout = struct.Struct(f"12xH2x{2 * word_size}xi12x{8 * word_size}x")
    signal, tid = layout.unpack_from(status)
    return SavedThread(tid, signal, {NT_PRSTATUS: status[layout.size : -word_size]})


def _file_mappings(note: bytes, word_size: int) -> list[FileMapping]:
    word = "Q" if word_size == 8 else "I"
    count, page_size = struct.unpack_from(2 * word, note)
    end = (2 + 3 * count) * word_size
    paths = note[end:].split(b"\0")[:-1]
    if len(paths) < count:
        raise ValueError("its list of mapped files is damaged")
    rows = zip(struct.iter_unpack(3 * word, note[2 * word_size : end]), paths, strict=False)
    return sorted(
        FileMapping(low, high, page * page_size, path) for (low, high, page), path in rows
    )
