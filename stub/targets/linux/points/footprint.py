"""Which of the program's memory a system call may touch.

The kernel fails a call with EFAULT if it meets a closed guard, so guards must be opened or
avoided beforehand. A call that is not listed here may touch anything: that is always safe, and
the tables only make known calls faster.
"""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets import futex
from stub.targets.linux import procfs
from stub.targets.linux.points.buffers import TIME, Buffer, buffers_of
from stub.targets.linux.points.claims import READS, REMAPS, UPDATES, Claim
from stub.targets.linux.thread import Call, LinuxThread
from stub.targets.spans import EVERYWHERE, PAGE, pages, span


class Footprint(NamedTuple):
    claims: tuple[Claim, ...]
    # Set if the call could as well be given copies of these, which are all that it touches.
    buffers: tuple[Buffer, ...] = ()
    # The call touches nothing once it sleeps, and can be made again if it does.
    until_asleep: bool = False


ANYTHING = Footprint((Claim(EVERYWHERE, UPDATES),))
EVERY_MAPPING = Footprint((Claim(EVERYWHERE, REMAPS),))

# Brief calls whose arguments point only at names, or at structures that hold no addresses.
_DIRECT = frozenset("""
    access bind chdir chmod chown clock_getres clock_gettime clock_gettime64 epoll_ctl faccessat
    faccessat2 fchmodat fchownat fcntl fcntl64 fstat fstat64 fstatat64 fstatfs getcpu getitimer
    getpeername getrlimit getrusage getsockname gettimeofday inotify_add_watch link linkat lstat
    lstat64 memfd_create mkdir mkdirat newfstatat open openat pipe pipe2 prlimit64 readlink
    readlinkat rename renameat renameat2 rmdir rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigqueueinfo rt_tgsigqueueinfo sched_getaffinity sched_getparam sched_setaffinity sendfile
    setitimer setrlimit sigaltstack signalfd4 socketpair splice stat stat64 statfs statx symlink
    symlinkat sysinfo time timer_create timer_settime timerfd_settime times truncate uname unlink
    unlinkat utimensat
""".split())  # noqa: SIM905  # fmt: skip

_MAP_FIXED, _MREMAP_FIXED = 0x10, 2
_PROT_GROWSDOWN = 1 << 24
SIGNAL_FRAME = 1 << 16


def _remap(*spans: range) -> Footprint:
    return Footprint(tuple(Claim(pages(addresses), REMAPS) for addresses in spans))


def _first_two(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    return _remap(span(*arguments[:2]))


def _mprotect(thread: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    """The loader makes a stack executable down to its end, and a guard would pass for that."""
    return EVERY_MAPPING if arguments[2] & _PROT_GROWSDOWN else _first_two(thread, arguments)


def _mmap(thread: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    return _first_two(thread, arguments) if arguments[3] & _MAP_FIXED else _remap(range(0))


def _mremap(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    old, old_size, new_size, flags, new = arguments[:5]
    return _remap(span(old, old_size), span(new, new_size if flags & _MREMAP_FIXED else 0))


def _brk(thread: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    heap = [r for r in thread.process.space.regions() if r.path == b"[heap]"]
    return _remap(range(arguments[0], heap[-1].end) if heap and arguments[0] else range(0))


def _futex(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    address, operation, _value, timeout, second = arguments[:5]
    # The kernel takes a shared futex in a read-only anonymous page for a mistake.
    word = Claim(span(address, 4), READS if operation & futex.PRIVATE else UPDATES)
    if operation & futex.OPERATION in futex.WAKES:
        return Footprint((word, word._replace(span=span(second, 4))))
    claims = (word, Claim(span(timeout, TIME), READS))
    if operation & futex.OPERATION in futex.PLAIN_WAITS:
        return Footprint(claims, until_asleep=True)
    return Footprint((*claims, Claim(word.span, UPDATES), Claim(span(second, 4), UPDATES)))


def _sigreturn(thread: LinuxThread, _: tuple[int, ...]) -> Footprint:
    frame = thread.get(thread.process.arch.sp) - 16
    return Footprint((Claim(span(frame, SIGNAL_FRAME), READS),))


def _direct(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    return Footprint(tuple(Claim(span(a, PAGE), UPDATES) for a in arguments if a >= PAGE))


_SPECIAL: dict[str, Callable[[LinuxThread, tuple[int, ...]], Footprint]] = {
    **dict.fromkeys(_DIRECT, _direct),
    **dict.fromkeys(("mprotect", "pkey_mprotect"), _mprotect),
    **dict.fromkeys(("munmap", "madvise", "mseal"), _first_two),
    **dict.fromkeys(("mmap", "mmap2"), _mmap),
    **dict.fromkeys(("futex", "futex_time64"), _futex),
    **dict.fromkeys(("rt_sigreturn", "sigreturn"), _sigreturn),
    **dict.fromkeys(("shmat", "shmdt", "ipc", "remap_file_pages"), lambda *_: EVERY_MAPPING),
    "mremap": _mremap,
    "brk": _brk,
}
SPAWNS = frozenset({"fork", "vfork", "clone", "clone3"})
# A child must be born without guards, rseq cannot be registered in a closed one, and after a new
# seccomp filter we may be unable to open any.
_OPEN_EVERY_GUARD = SPAWNS | {"rseq", "seccomp", "prctl"}
_WRITES = frozenset({"write", "pwrite64", "writev", "pwritev", "pwritev2"})


# The argument that is the descriptor of a file whose contents a call changes.
_CHANGED_FILE = dict.fromkeys((*_WRITES, "ftruncate", "fallocate", "sendfile"), 0) | {"splice": 2}


def changed_through_file(thread: LinuxThread, call: Call) -> list[range]:
    """The mappings of the file that a call writes to. They change, and yet no guard is met."""
    if call.name not in _CHANGED_FILE:
        return []
    path = procfs.link(thread.tid, f"fd/{call.arguments[_CHANGED_FILE[call.name]]}")
    regions = thread.process.space.regions() if path.startswith(b"/") else ()
    return [range(region.start, region.end) for region in regions if region.path == path]


def _reads_own_mappings(thread: LinuxThread, call: Call) -> bool:
    """Runtimes find their stack's size there, and a guard would split it."""
    if call.name not in ("read", "pread64") or not thread.process.space.cover.layout.guards:
        return False
    return procfs.link(thread.tid, f"fd/{call.arguments[0]}").endswith(b"maps")


def footprint(thread: LinuxThread, call: Call) -> Footprint:
    name, arguments = call.name, call.arguments
    if name in _WRITES and procfs.link(thread.tid, f"fd/{arguments[0]}").endswith(b"/mem"):
        return EVERY_MAPPING  # a write through /proc ignores page rights
    if name in _OPEN_EVERY_GUARD or _reads_own_mappings(thread, call):
        return Footprint((Claim(EVERYWHERE, ~REMAPS),))
    if name in _SPECIAL:
        return _SPECIAL[name](thread, arguments)
    buffers = buffers_of(thread, call)
    if buffers is None:
        return ANYTHING
    claims = tuple(buffer.claim for buffer in buffers)
    if "nanosleep" in name and len(buffers) == 1:  # only the time to sleep, which it reads first
        return Footprint(claims, until_asleep=True)
    return Footprint(claims, buffers)
