"""The files that a process has mapped, which /proc can open even after they are deleted."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stub.targets.formats.maps import parse_maps

DELETED = b" (deleted)"


class MappedFiles:
    """Paths are as /proc shows them to trapline: with the directory of a chroot in front."""

    def __init__(self, proc_dir: Callable[[], str]) -> None:
        self._proc_dir = proc_dir
        self._ranges: dict[bytes, bytes] = {}
        self._usage = b""

    def __contains__(self, path: bytes) -> bool:
        ranges = self._current_ranges()
        return path in ranges or path + DELETED in ranges

    def deleted(self, path: bytes) -> bytes | None:
        """A link to the mapped file that once had this path, if it has lost it."""
        name = path.removesuffix(DELETED)
        ranges = self._current_ranges()
        mapping = ranges.get(path) or ranges.get(name) or ranges.get(name + DELETED)
        if mapping is None:
            return None
        directory = os.fsencode(self._proc_dir())
        # Only root may open map_files, while any tracer may open exe.
        for link in (directory + b"/exe", directory + b"/map_files/" + mapping):
            with suppress(FileNotFoundError, PermissionError):
                if os.readlink(link) == name + DELETED:
                    return link
        return None

    def _current_ranges(self) -> dict[bytes, bytes]:
        """The maps are long, so read them again only when the memory counters have moved."""
        directory = Path(self._proc_dir())
        usage = (directory / "statm").read_bytes()
        if usage != self._usage:
            with suppress(OSError):  # the thread has just gone
                self._ranges = {
                    region.path.replace(b"\\012", b"\n"): b"%x-%x" % (region.start, region.end)
                    for region in parse_maps((directory / "maps").read_bytes())
                }
                self._usage = usage
        return self._ranges
