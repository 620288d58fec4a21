"""Resolve a path as a process with another root directory would, without joining it there."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_MAX_SYMLINKS = 40
_PATH_MAX = 4096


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
