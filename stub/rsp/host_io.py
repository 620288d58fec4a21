"""vFile: the target's files. A client can reach only the descriptors that it has opened."""

import errno
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from stub.rsp.client import Client, OpenFile
from stub.rsp.framing import PACKET_SIZE, escape, unescape
from stub.rsp.syntax import UNSUPPORTED, BadPacket, fields, hex_string, number, numbers, process_id
from stub.targets.api.target import FileSystem

MAX_OPEN_FILES = 8192
# gdb always asks for a full packet. It wants a little when it picks through a library, and
# everything when it copies a file, so replies grow while the reads are in sequence.
_FIRST_READ = 1 << 18

_FLAGS = {0x8: os.O_APPEND, 0x200: os.O_CREAT, 0x400: os.O_TRUNC, 0x800: os.O_EXCL}
_ACCESS_MODES = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR)
# The protocol uses Linux's error numbers, except for ENAMETOOLONG.
_ERRORS = {
    **{n: n for n in (1, 2, 4, 9, 13, 14, 16, 17, 19, 20, 21, 22, 23, 24, 27, 28, 29, 30)},
    errno.ENAMETOOLONG: 91,
}
_UNKNOWN_ERROR = 9999
_STAT = struct.Struct(">7I3Q3I")


def _file_system(client: Client) -> FileSystem:
    return client.target.files(client.files.seen_by)


def _opened(client: Client, descriptor: int) -> OpenFile:
    if descriptor not in client.files.open:
        raise OSError(errno.EBADF, "not opened by this client")
    return client.files.open[descriptor]


def _attachment(data: bytes) -> bytes:
    return b"F%x;%b" % (len(data), escape(data))


def _stat_reply(found: os.stat_result) -> bytes:
    kind = stat.S_IFMT(found.st_mode)
    known = kind in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFCHR, stat.S_IFLNK)
    mode = (kind if known else 0) | found.st_mode & 0o777
    head = (found.st_dev, found.st_ino, mode, found.st_nlink, found.st_uid, found.st_gid)
    times = (int(found.st_atime), int(found.st_mtime), int(found.st_ctime))
    narrow = [value % (1 << 32) for value in (*head, found.st_rdev, *times)]
    sizes = (found.st_size, found.st_blksize, found.st_blocks)
    return _attachment(_STAT.pack(*narrow[:7], *sizes, *narrow[7:]))


def _select_file_system(client: Client, arguments: bytes) -> bytes:
    client.files.seen_by = process_id(arguments)
    return b"F0"


def _open(client: Client, arguments: bytes) -> bytes:
    path, rest = fields(arguments, b",", 2)
    wanted, mode = numbers(rest, 2)
    if wanted & ~(sum(_FLAGS) | 3) or wanted & 3 == 3:
        raise BadPacket(f"unknown flags {wanted:#x}")
    if len(client.files.open) >= MAX_OPEN_FILES:
        raise OSError(errno.EMFILE, "too many open files")
    flags = _ACCESS_MODES[wanted & 3] | sum(flag for bit, flag in _FLAGS.items() if wanted & bit)
    file = _file_system(client).open(hex_string(path), flags, mode & 0o777)
    files = client.files.open
    descriptor = next(n for n in count(len(files) + 3) if n not in files)
    files[descriptor] = OpenFile(file)
    return b"F%x" % descriptor


def _close(client: Client, arguments: bytes) -> bytes:
    descriptor = number(arguments)
    file = _opened(client, descriptor).file
    del client.files.open[descriptor]
    file.close()
    return b"F0"


def _read(client: Client, arguments: bytes) -> bytes:
    descriptor, length, offset = numbers(arguments, 3)
    file, end, allowance = _opened(client, descriptor)
    allowance = min(2 * allowance, PACKET_SIZE) if offset == end else _FIRST_READ
    data = file.read(offset, min(length, allowance))
    client.files.open[descriptor] = OpenFile(file, offset + len(data), allowance)
    if offset == end and len(data) >= _FIRST_READ and file.stat().st_size > offset + len(data):
        client.likely_next = b"vFile:pread:%x,%x,%x" % (descriptor, length, offset + len(data))
    return _attachment(data)


def _write(client: Client, arguments: bytes) -> bytes:
    descriptor, offset, data = fields(arguments, b",", 3)
    return b"F%x" % _opened(client, number(descriptor)).file.write(number(offset), unescape(data))


def _unlink(client: Client, arguments: bytes) -> bytes:
    _file_system(client).unlink(hex_string(arguments))
    return b"F0"


_OPERATIONS: dict[bytes, Callable[[Client, bytes], bytes]] = {
    b"setfs": _select_file_system,
    b"open": _open,
    b"close": _close,
    b"pread": _read,
    b"pwrite": _write,
    b"unlink": _unlink,
    b"fstat": lambda client, text: _stat_reply(_opened(client, number(text)).file.stat()),
    b"stat": lambda client, text: _stat_reply(_file_system(client).stat(hex_string(text), True)),
    b"lstat": lambda client, text: _stat_reply(_file_system(client).stat(hex_string(text), False)),
    b"readlink": lambda client, text: _attachment(_file_system(client).readlink(hex_string(text))),
}


def operate(client: Client, arguments: bytes) -> bytes:
    name, _, rest = arguments.partition(b":")
    if name not in _OPERATIONS:
        return UNSUPPORTED
    try:
        return _OPERATIONS[name](client, rest)
    except OSError as error:
        return b"F-1,%x" % _ERRORS.get(error.errno or 0, _UNKNOWN_ERROR)
    except (BadPacket, OverflowError):
        return b"F-1,%x" % errno.EINVAL


def close_all(client: Client) -> None:
    while client.files.open:
        with suppress(OSError):
            client.files.open.popitem()[1].file.close()
