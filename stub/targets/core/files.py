"""Gives the client of a core this machine's files to read, and a /proc made from the core."""

import errno
import os
import re
from collections.abc import Callable, Mapping

from stub.targets.api.target import File
from stub.targets.files.paths import os_error
from stub.targets.files.process_files import OpenFile, ProcessFiles


class CoreFiles:
    """The pid may belong to another process by now, so its real /proc is never shown."""

    def __init__(
        self, pid: int, executable: bytes, proc: Mapping[bytes, Callable[[], bytes]]
    ) -> None:
        self._proc_path = re.compile(rb"/+proc/+(?:%d|self)(?:/+task/+\d+)?(?:/+|$)(.*)" % pid)
        self._executable = executable
        self._proc = proc
        self._machine = ProcessFiles(None)

    def open(self, path: bytes, flags: int = os.O_RDONLY, mode: int = 0) -> File:
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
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
