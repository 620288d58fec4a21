"""Where the code of one address space makes system calls, as far as that can be known."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import partial
from mmap import PROT_EXEC, PROT_WRITE
from typing import NamedTuple

from stub.targets.elf import BadElf, headers
from stub.targets.elf.frames import PT_GNU_EH_FRAME, Functions
from stub.targets.formats.maps import Region
from stub.targets.linux.tracee import AddressSpace, is_shared
from stub.targets.pads.call_sites import CallSite, Findings, candidates, find_calls
from stub.targets.spans import bounds, common, overlapping, span, subtract

# So much code takes a few hundredths of a second to search.
_MOST_GLANCED = 1 << 24
# A copy of a short jump could not be repaired, so those go only in code that no program copies.
_C_LIBRARY = re.compile(rb"/(libc[.-]|ld-)[^/]*$")


class Survey(NamedTuple):
    sites: list[CallSite]
    # Calls may be made here too, where no filter can go.
    unknown: list[range]


class CallSites:
    """What has been found stays true only while the program's mapping calls are seen."""

    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._found: dict[range, Findings] = {}

    def survey(
        self, unwritable: Container[int], ours: Sequence[range], only_around: int | None
    ) -> Survey:
        """Given an address, search only the code around it."""
        regions, survey = self._space.regions(), Survey([], [])
        limit = self._space.arch.user_limit  # Above it lies x86's vsyscall page, which makes none.
        executable = (r for r in regions if r.protection & PROT_EXEC and r.start < limit)
        code = [region for region in executable if subtract([bounds(region)], ours)]
        for region in code:
            addresses = bounds(region)
            is_left = only_around is not None and only_around not in addresses
            found = None if is_left or _can_change(region, regions) else self._of(region, regions)
            if found is None or any(site.address in unwritable for site in found.sites):
                survey.unknown.append(addresses)
            else:
                survey.sites.extend(found.sites)
                survey.unknown.extend(span(address, 1) for address in found.doubts)
        return survey

    def _of(self, region: Region, regions: Sequence[Region]) -> Findings:
        space, code = self._space, bounds(region)
        if code not in self._found:
            if region.path.startswith((b"/", b"[vdso]")):
                functions = partial(self._functions, region, regions)
                may_hop = bool(_C_LIBRARY.search(region.path))
                self._found[code] = find_calls(space.arch, space.read, code, functions, may_hop)
            else:  # A compiler in the program mixes its code with data.
                self._found[code] = Findings([], list(candidates(space.arch, space.read, code)))
        return self._found[code]

    def _functions(self, region: Region, regions: Sequence[Region]) -> Functions:
        read = self._space.read
        same = (r for r in regions if r.path == region.path and r.start <= region.start)
        start = max((r.start for r in same if r.offset == 0), default=region.start)

        def read_file(offset: int, length: int) -> bytes:
            return read(start + offset, length)

        with suppress(BadElf):
            segments = headers.read_segments(read_file, headers.read_header(read_file))
            firsts = {each.type: each.start for each in reversed(segments)}
            if PT_GNU_EH_FRAME in firsts:
                bias = start - firsts.get(headers.PT_LOAD, 0)
                return Functions(read, bias + firsts[PT_GNU_EH_FRAME])
        return Functions(read, None)

    def forget(self, addresses: range) -> None:
        for code in [code for code in self._found if common(code, addresses)]:
            del self._found[code]

    def is_free_of_calls(self, code: range) -> bool:
        """Whether some new code makes none, and cannot come to make any unseen."""
        space, regions = self._space, self._space.regions()
        under = [each for each in overlapping(regions, code) if each.protection & PROT_EXEC]
        if not under:
            return True
        if code.stop - code.start > _MOST_GLANCED or any(_can_change(r, regions) for r in under):
            return False
        return next(candidates(space.arch, space.read, code), None) is None


def _can_change(region: Region, regions: Sequence[Region]) -> bool:
    return bool(region.protection & PROT_WRITE) or is_shared(region, regions)
