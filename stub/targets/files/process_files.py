"""Files as a process sees them, whatever its mount namespace, root directory and PID namespace."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from stub.targets.formats.maps import parse_maps

_PROCESS_PATH = re.compile(rb"/+proc/+(?:[0-9]+|(self|thread-self))(?=/|$)")
_DELETED = b" (deleted)"
# A FIFO or a device must not hold up the server, nor a terminal become its own.
_ALWAYS = os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MAX_SYMLINKS = 40
_PATH_MAX = 4096


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Python refuses a zero byte in a path, or a huge number, before the kernel can."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise OSError(errno.EINVAL, str(error)) from error


class OpenFile:
    """A pipe or a terminal has no offsets: it is read and written in order."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @_as_os_error()
    def read(self, offset: int, length: int) -> bytes:
        try:
            return os.pread(self._descriptor, length, offset)
        except OSError as error:
            if error.errno != errno.ESPIPE:
                raise
            return os.read(self._descriptor, length)

    @_as_os_error()
    def write(self, offset: int, data: bytes) -> int:
        try:
            return os.pwrite(self._descriptor, data, offset)
        except OSError as error:
            if error.errno != errno.ESPIPE:
                raise
            return os.write(self._descriptor, data)

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)


class _Place(NamedTuple):
    """Arguments for an `*at` system call."""

    name: bytes
    follow: bool
    directory: int | None = None


class ProcessFiles:
    """`proc_dir` gives /proc/TID of a live thread. Without it, the files are trapline's own.

    A process that shares trapline's root also shares its relative paths, as under gdbserver.
    """

    def __init__(self, proc_dir: Callable[[], str] | None) -> None:
        self._view = _ProcessView(proc_dir) if proc_dir else None

    def open(self, path: bytes, flags: int = os.O_RDONLY, mode: int = 0) -> OpenFile:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (exclusive or flags & os.O_NOFOLLOW)
        with self._locate(path, follow, as_mapped=follow and not flags & WRITING_FLAGS) as place:
            flags |= _ALWAYS if place.follow else _ALWAYS | os.O_NOFOLLOW
            return OpenFile(os.open(place.name, flags, mode, dir_fd=place.directory))

    def stat(self, path: bytes, follow_symlinks: bool) -> os.stat_result:
        with self._locate(path, follow_symlinks, as_mapped=follow_symlinks) as place:
            return os.stat(place.name, dir_fd=place.directory, follow_symlinks=place.follow)

    def readlink(self, path: bytes) -> bytes:
        with self._locate(path, follow=False, as_mapped=False) as place:
            return os.readlink(place.name, dir_fd=place.directory)

    def unlink(self, path: bytes) -> None:
        with self._locate(path, follow=False, as_mapped=False) as place:
            os.unlink(place.name, dir_fd=place.directory)

    @contextmanager
    def _locate(self, path: bytes, follow: bool, as_mapped: bool) -> Iterator[_Place]:
        with _as_os_error(), ExitStack() as held:
            view = self._view
            yield view.locate(path, follow, as_mapped, held) if view else _Place(path, follow)


class _ProcessView:
    """Finds the files of one process. /proc can open a mapped one even after it is deleted."""

    def __init__(self, proc_dir: Callable[[], str]) -> None:
        self._proc_dir = proc_dir
        self._ranges: dict[bytes, bytes] = {}
        self._usage = b""

    def locate(self, path: bytes, follow: bool, as_mapped: bool, held: ExitStack) -> _Place:
        directory = self._proc_dir()
        if match := _PROCESS_PATH.match(path):
            # The client knows pids only as trapline does, not as a container's /proc does.
            own_path = os.fsencode(directory) + path[match.end() :]
            return _Place(own_path if match[1] else path, follow)
        try:
            shares_root = _shares_root(directory)
        except PermissionError:
            # A process that is not dumpable hides its root and its maps, even from its tracer.
            return _Place(path, follow)
        if not shares_root:
            return self._locate_in_root(directory, path, follow, as_mapped, held)
        link = self._deleted(os.path.realpath(path)) if as_mapped else None
        return _Place(link or path, follow)

    def _locate_in_root(
        self, directory: str, path: bytes, follow: bool, as_mapped: bool, held: ExitStack
    ) -> _Place:
        root = os.readlink(os.fsencode(directory) + b"/root").rstrip(b"/")
        if path.startswith(root + b"/") and {path, path + _DELETED} & self._mapped_ranges().keys():
            path = path.removeprefix(root)  # the client took it from /proc
        # Look for a deleted file by its plain name first, because its directory may be gone too.
        if as_mapped and path.startswith(b"/") and (link := self._deleted(root + path)):
            return _Place(link, True)
        parent, name = held.enter_context(resolve_in_root(directory, path, follow))
        real_path = os.path.join(os.readlink(b"/proc/self/fd/%d" % parent), name)
        if as_mapped and (link := self._deleted(real_path)):
            return _Place(link, True)
        return _Place(name, False, parent)

    def _deleted(self, path: bytes) -> bytes | None:
        """A link to the mapped file that once had this path, if it has lost it.

        The path is as /proc shows it to trapline: with the directory of a chroot in front.
        """
        name = path.removesuffix(_DELETED)
        ranges = self._mapped_ranges()
        mapping = ranges.get(path) or ranges.get(name) or ranges.get(name + _DELETED)
        if mapping is None:
            return None
        directory = os.fsencode(self._proc_dir())
        # Only root may open map_files, while any tracer may open exe.
        for link in (directory + b"/exe", directory + b"/map_files/" + mapping):
            with suppress(FileNotFoundError, PermissionError):
                if os.readlink(link) == name + _DELETED:
                    return link
        return None

    def _mapped_ranges(self) -> dict[bytes, bytes]:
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


def _shares_root(directory: str) -> bool:
    return all(os.path.samefile(f"{directory}/{n}", f"/proc/self/{n}") for n in ("ns/mnt", "root"))


@contextmanager
def resolve_in_root(proc_dir: str, path: bytes, follow: bool) -> Iterator[tuple[int, bytes]]:
    """Give a directory descriptor and a name in it, which the caller must use without following.

    The kernel follows no link on the way, so none leads out of the root, even if the process
    changes them meanwhile. openat2 does the same, but older kernels and seccomp profiles lack it.
    """
    if not path or len(path) >= _PATH_MAX:
        raise os_error(errno.ENAMETOOLONG if path else errno.ENOENT)
    with ExitStack() as descriptors:

        def hold(name: str | bytes, flags: int = 0, parent: int | None = None) -> int:
            descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | flags, dir_fd=parent)
            descriptors.callback(os.close, descriptor)
            return descriptor

        root = hold(f"{proc_dir}/root")
        directory = root if path.startswith(b"/") else hold(f"{proc_dir}/cwd")
        pending = path.split(b"/")[::-1]
        links = 0
        while True:
            name = pending.pop() or b"."
            if name == b".." and os.path.sameopenfile(directory, root):
                name = b"."
            if (pending or follow) and _is_symlink(directory, name):
                links += 1
                if links > _MAX_SYMLINKS:
                    raise os_error(errno.ELOOP)
                target = os.readlink(name, dir_fd=directory)
                directory = root if target.startswith(b"/") else directory
                pending += target.split(b"/")[::-1]
            elif pending:
                directory = hold(name, os.O_NOFOLLOW, directory)
            else:
                yield directory, name
                return


def _is_symlink(directory: int, name: bytes) -> bool:
    try:
        return stat.S_ISLNK(os.lstat(name, dir_fd=directory).st_mode)
    except FileNotFoundError:
        return False


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
