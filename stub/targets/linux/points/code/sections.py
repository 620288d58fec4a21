"""Finds the critical sections of restartable sequences, whose code must not be moved.

The kernel aborts a section only while the PC is inside it, so a copy in a pad has no protection.
Each section has a descriptor among the data of its file. One elsewhere is found when it is in use.
"""

from collections.abc import Iterator, Sequence
from mmap import PROT_EXEC, PROT_READ

from stub.targets.formats.maps import Region
from stub.targets.linux.tracee import AddressSpace
from stub.targets.linux.tracee.rseq import DESCRIPTOR, LONGEST_SECTION, Section
from stub.targets.spans import bounds, common, holding, span

_MOST_SEARCHED = 1 << 24
_FLAG_BITS = 7 << 32
SIGNATURE_SIZE = 4


class CriticalSections:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        # For each file, these are its mappings and the sections that were found there.
        self._files: dict[bytes, tuple[list[Region], list[Section]]] = {}
        self._seen_in_use: set[Section] = set()

    def note_in_use(self, section: Section) -> None:
        self._seen_in_use.add(section)

    def forget(self, addresses: range) -> bool:
        """The loader may have relocated these addresses. Return whether any had been searched."""

        def is_outdated(path: bytes) -> bool:
            return any(common(bounds(region), addresses) for region in self._files[path][0])

        outdated = list(filter(is_outdated, self._files))
        for path in outdated:
            del self._files[path]
        return bool(outdated)

    def cover(self, code: range) -> bool:
        """Whether any of the code is in a section, or is the store that announces one."""
        return any(
            common(range(s.code.start - 1, s.code.stop), code) for s in self.near(code.start)
        )

    def near(self, address: int) -> list[Section]:
        """Return the sections of the file that is mapped at an address, and any found in use."""
        region = holding(self._space.regions_around_code(address), address)
        return [*self._seen_in_use, *self._of_file(region.path if region else b"")]

    def exist(self) -> bool:
        code = (region for region in self._space.regions() if region.protection & PROT_EXEC)
        return bool(self._seen_in_use) or any(self._of_file(region.path) for region in code)

    def _of_file(self, path: bytes) -> list[Section]:
        if not path.startswith(b"/"):
            return []
        if path not in self._files:
            mappings = [region for region in self._space.regions() if region.path == path]
            self._files[path] = mappings, list(self._search(mappings))
        return self._files[path][1]

    def _search(self, mappings: Sequence[Region]) -> Iterator[Section]:
        code = [region for region in mappings if region.protection & PROT_EXEC]
        data = [r for r in mappings if r.protection & (PROT_READ | PROT_EXEC) == PROT_READ]
        for region in (each for each in data if code and not each.shared):
            content = self._space.read(region.start, min(len(bounds(region)), _MOST_SEARCHED))
            for index, (head, start, length, abort) in enumerate(DESCRIPTOR.iter_unpack(content)):
                if 0 < length <= LONGEST_SECTION and not head & ~_FLAG_BITS:
                    section = Section(
                        region.start + index * DESCRIPTOR.size, span(start, length), abort
                    )
                    if holding(code, start) and holding(code, abort) and self._is_signed(section):
                        yield section

    def _is_signed(self, section: Section) -> bool:
        """The signature that the threads have registered precedes every abort handler."""
        found = self._space.read(section.abort - SIGNATURE_SIZE, SIGNATURE_SIZE)
        rseq = next((each.rseq for each in self._space.threads if each.state.is_stopped), None)
        signature = rseq and (rseq.suspended or rseq.registration()).signature
        # With none registered yet, or none shown, any will do.
        return not signature or int.from_bytes(found, self._space.arch.byte_order) == signature
