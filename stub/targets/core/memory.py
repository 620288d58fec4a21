"""The memory of a dumped process: from the core or, where that omits it, from mapped files."""

import mmap
import os
from bisect import bisect_right
from collections.abc import Mapping

from stub.targets import TargetError
from stub.targets.core.dump import Dump, FileMapping
from stub.targets.elf import BadElf
from stub.targets.elf.headers import PT_LOAD, PT_NOTE, Segment, read_header, read_segments
from stub.targets.formats.maps import Region
from stub.targets.spans import holding

_MAX_OFFSET = 1 << 62
# The first page of a mapped ELF file is in a core, even where the rest is left out.
_FIRST_PAGE = 4096


class CoreMemory:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._load_starts = [load.start for load in dump.loads]
        self._heads = {each.path: each.start for each in reversed(dump.files) if not each.offset}
        # Files that are to be read in place of those that the core names.
        self.substitutes: dict[bytes, bytes] = {}
        self._problems: dict[bytes, str] = {}

    def read(self, address: int, length: int) -> bytes:
        pieces: list[bytes] = []
        end = address + length
        while address < end:
            try:
                pieces.append(self._read_piece(address, end - address))
            except TargetError:
                if not pieces:
                    raise
                break
            address += len(pieces[-1])
        return b"".join(pieces)

    def _read_piece(self, address: int, length: int) -> bytes:
        """Read at least one byte, from either the core or one mapped file."""
        load, mapping = holding(self._dump.loads, address), self.mapping_at(address)
        if load and (skipped := address - load.start) < load.file_size:
            wanted = min(length, load.file_size - skipped)
            if data := os.pread(self._dump.descriptor, wanted, load.offset + skipped):
                return data
            raise TargetError(f"cannot read memory at {address:#x}: the core has been truncated")
        following = bisect_right(self._load_starts, address)
        if following < len(self._load_starts):
            length = min(length, self._load_starts[following] - address)
        if mapping:
            return self._read_mapped(mapping, address, min(length, mapping.end - address))
        if load:  # the kernel leaves out anonymous memory that was never written
            return bytes(min(length, load.end - address))
        raise TargetError(f"cannot read memory at {address:#x}")

    def _read_mapped(self, mapping: FileMapping, address: int, length: int) -> bytes:
        offset = mapping.offset + address - mapping.start
        problem = self.problem_with(mapping.path)
        try:
            data = b"" if problem else self._read_file(mapping.path, offset, length)
        except OSError as error:
            data, problem = b"", f"cannot be read: {error.strerror}"
        if data:  # the file's last page is filled up with zeros
            return data + bytes(min(length - len(data), -(offset + len(data)) % mmap.PAGESIZE))
        raise TargetError(
            f"cannot read memory at {address:#x}: the core omits it,"
            f" and {os.fsdecode(mapping.path)} {problem or 'ends before it'}"
        )

    def _read_file(self, path: bytes, offset: int, length: int) -> bytes:
        """Check and open the file each time: a core may name devices, or too many files to hold."""
        path = self.substitutes.get(path, path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(0, "it is not a regular file")
        with open(path, "rb") as file:
            return os.pread(file.fileno(), length, min(offset, _MAX_OFFSET))

    def problem_with(self, path: bytes) -> str:
        """Why a mapped file cannot stand in for what the core omits. Empty if it can."""
        if path not in self._problems:
            try:
                now, then = self._read_file(path, 0, _FIRST_PAGE), self.saved_head(path)
                same = not then or _fingerprint(now) == _fingerprint(then)
                self._problems[path] = "" if same else "is not the build that the process ran"
            except OSError as error:
                self._problems[path] = f"cannot be read: {error.strerror}"
        return self._problems[path]

    def saved_head(self, path: bytes) -> bytes:
        """The first page of a mapped ELF file, if the core has it."""
        load = holding(self._dump.loads, self._heads.get(path, -1))
        if not load or load.start != self._heads[path] or load.file_size < _FIRST_PAGE:
            return b""
        page = os.pread(self._dump.descriptor, _FIRST_PAGE, load.offset)
        return page if _segments_in(page) else b""

    def mapping_at(self, address: int) -> FileMapping | None:
        return holding(self._dump.files, address)

    def regions(self, labels: Mapping[int, bytes]) -> list[Region]:
        """`labels` names the anonymous regions that hold some addresses.

        A core does not say which regions were shared. `gcore` writes no segment for a mapping
        that it omits.
        """
        found = {}
        for mapping in self._dump.files:
            load = holding(self._dump.loads, mapping.start)
            rights = load.protection if load else self._rights_in_file(mapping)
            found[mapping.start] = Region(*mapping[:2], rights, False, *mapping[2:])
        for load in self._dump.loads:
            if not self.mapping_at(load.start):
                span = range(load.start, load.end)
                label = next((name for address, name in labels.items() if address in span), b"")
                found[span.start] = Region(span.start, span.stop, load.protection, False, 0, label)
        return sorted(found.values())

    def _rights_in_file(self, mapping: FileMapping) -> int:
        """Use the rights of the last segment starting in or before the mapping's first page."""
        segments = _segments_in(self.saved_head(mapping.path))
        limit = mapping.offset + mmap.PAGESIZE
        loads = [s for s in segments if s.type == PT_LOAD and s.offset < limit]
        return loads[-1].protection & ~mmap.PROT_WRITE if loads else mmap.PROT_READ


def _segments_in(page: bytes) -> list[Segment]:
    """The segments of the file that starts with this page, or none if it is not an ELF file."""

    def read(offset: int, length: int) -> bytes:
        return page[offset : offset + length]

    try:
        return read_segments(read, read_header(read))
    except BadElf:
        return []


def _fingerprint(page: bytes) -> tuple[list[Segment], list[bytes]]:
    """Identify a build by its layout and its build id, which `strip` does not change."""
    segments = _segments_in(page)
    held = (page[s.offset : s.offset + s.file_size] for s in segments if s.type == PT_NOTE)
    return [segment for segment in segments if segment.type == PT_LOAD], list(held)
