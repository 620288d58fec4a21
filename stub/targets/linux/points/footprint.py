"""Which of the program's memory a system call may touch.

The kernel fails a call with EFAULT if it meets a closed guard, so guards must be opened or
avoided beforehand. A call that is not listed here may touch anything: that is always safe, and
the tables only make known calls faster.
"""

from collections.abc import Callable, Iterator
from mmap import PROT_READ, PROT_WRITE
from typing import NamedTuple

from stub.targets.linux import procfs
from stub.targets.linux.thread import Call, LinuxThread
from stub.targets.spans import EVERYWHERE, PAGE, pages, span

READS, UPDATES = PROT_READ, PROT_READ | PROT_WRITE
# More than any page right: the mapping itself changes, so nothing of ours may stay in it.
REMAPS = 0x10


class Claim(NamedTuple):
    """Memory that a thread is about to use, and the rights that it needs there."""

    span: range
    rights: int


class Buffer(NamedTuple):
    """A claim, and where the call finds its address: an argument, or a word in another buffer."""

    claim: Claim
    argument: int | None
    stored_at: int | None = None
    # The call fills such buffers in order, and returns how many bytes it has put in them.
    counted: bool = False


class Footprint(NamedTuple):
    claims: tuple[Claim, ...]
    # Set if the call could as well be given copies of these, which are all that it touches.
    buffers: tuple[Buffer, ...] = ()
    # The call touches nothing once it sleeps, and can be made again if it does.
    until_asleep: bool = False


ANYTHING = Footprint((Claim(EVERYWHERE, UPDATES),))
EVERY_MAPPING = Footprint((Claim(EVERYWHERE, REMAPS),))

Shape = Callable[[LinuxThread, tuple[int, ...]], Iterator[Buffer]]


def _flat(index: int, rights: int, size: int = 1, times: int | None = None, more: int = 0) -> Shape:
    """Argument `index` points at `size` bytes, or at argument `times` as many and `more`."""

    def shape(_: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        length = size if times is None else size * arguments[times] + more
        if arguments[index]:
            yield Buffer(Claim(span(arguments[index], length), rights), index)

    return shape


def _counted(inner: Shape) -> Shape:
    def shape(thread: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        return (buffer._replace(counted=True) for buffer in inner(thread, arguments))

    return shape


def _descriptor_set(index: int) -> Shape:
    def shape(thread: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        return _flat(index, UPDATES, (arguments[0] % (1 << 32) + 63) // 64 * 8)(thread, arguments)

    return shape


def _words(thread: LinuxThread, address: int, count: int) -> list[int]:
    arch = thread.process.arch
    data = thread.process.space.read(address, count * arch.word_size)
    starts = range(0, count * arch.word_size, arch.word_size)
    return [int.from_bytes(data[i : i + arch.word_size], arch.byte_order) for i in starts]


def _pieces(thread: LinuxThread, address: int, count: int, rights: int) -> Iterator[Buffer]:
    """What an array of (address, length) pairs points at."""
    words = _words(thread, address, 2 * min(count, 1024))
    for index in range(0, len(words), 2):
        if words[index]:
            place = address + index * thread.process.arch.word_size
            yield Buffer(Claim(span(words[index], words[index + 1]), rights), None, place, True)


def _vector(index: int, rights: int, count: int | None = None) -> Shape:
    def shape(thread: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        entries = arguments[index + 1] if count is None else count
        yield from _flat(index, READS, 2 * thread.process.arch.word_size * entries)(
            thread, arguments
        )
        yield from _pieces(thread, arguments[index], entries, rights)

    return shape


def _message_parts(thread: LinuxThread, header: int, rights: int) -> Iterator[Buffer]:
    """What a `struct msghdr` points at."""
    word = thread.process.arch.word_size
    name, _, vector, count, control, control_length = _words(thread, header, 6)
    parts = (
        (name, _ADDRESS, rights),
        (vector, 2 * word * count, READS),
        (control, control_length, rights),
    )
    for index, (address, length, needed) in enumerate(parts):
        if address:
            yield Buffer(Claim(span(address, length), needed), None, header + 2 * word * index)
    yield from _pieces(thread, vector, count, rights)


def _message(rights: int) -> Shape:
    def shape(thread: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        yield from _flat(1, rights, 7 * thread.process.arch.word_size)(thread, arguments)
        yield from _message_parts(thread, arguments[1], rights)

    return shape


def _messages(rights: int) -> Shape:
    def shape(thread: LinuxThread, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        size, count = 8 * thread.process.arch.word_size, min(arguments[2], 1024)
        yield from _flat(1, UPDATES, size * count)(thread, arguments)
        for header in range(arguments[1], arguments[1] + size * count, size):
            yield from (b._replace(counted=False) for b in _message_parts(thread, header, rights))

    return shape


def _by_name(table: dict[str, tuple[Shape, ...]]) -> dict[str, tuple[Shape, ...]]:
    return {name: shapes for names, shapes in table.items() for name in names.split()}


# Generous sizes do no harm: only what the kernel changes is ever copied back.
_TIME, _MASK, _ADDRESS, _SIGINFO, _USAGE, _EVENT = 16, 8, 128, 128, 144, 16

# Calls that can block, or move much data.
_SHAPES = _by_name({
    "read pread64 getdents getdents64": (_counted(_flat(1, UPDATES, times=2)),),
    "write pwrite64": (_flat(1, READS, times=2),),
    "readv preadv preadv2": (_vector(1, UPDATES),),
    "writev pwritev pwritev2": (_vector(1, READS),),
    "getrandom getcwd": (_flat(0, UPDATES, times=1),),
    "recvfrom": (
        _counted(_flat(1, UPDATES, times=2)), _flat(4, UPDATES, _ADDRESS), _flat(5, UPDATES, 4),
    ),
    "recvmmsg": (_messages(UPDATES), _flat(4, UPDATES, _TIME)),
    "sendmmsg": (_messages(READS),),
    "msgrcv": (_flat(1, UPDATES, times=2, more=8),),
    "msgsnd": (_flat(1, READS, times=2, more=8),),
    "semop": (_flat(1, READS, 6, times=2),),
    "semtimedop": (_flat(1, READS, 6, times=2), _flat(3, READS, _TIME)),
    "mq_timedreceive": (
        _counted(_flat(1, UPDATES, times=2)), _flat(3, UPDATES, 4), _flat(4, READS, _TIME),
    ),
    "mq_timedsend": (_flat(1, READS, times=2), _flat(4, READS, _TIME)),
    "sendto": (_flat(1, READS, times=2), _flat(4, READS, _ADDRESS)),
    "recvmsg": (_message(UPDATES),),
    "sendmsg": (_message(READS),),
    "accept accept4": (_flat(1, UPDATES, _ADDRESS), _flat(2, UPDATES, 4)),
    "connect": (_flat(1, READS, _ADDRESS),),
    "poll": (_flat(0, UPDATES, 8, times=1),),
    "ppoll ppoll_time64": (
        _flat(0, UPDATES, 8, times=1), _flat(2, UPDATES, _TIME), _flat(3, READS, _MASK),
    ),
    "select _newselect": (*map(_descriptor_set, (1, 2, 3)), _flat(4, UPDATES, _TIME)),
    "pselect6 pselect6_time64": (
        *map(_descriptor_set, (1, 2, 3)), _flat(4, UPDATES, _TIME), _vector(5, READS, count=1),
    ),
    "epoll_wait": (_flat(1, UPDATES, _EVENT, times=2),),
    "epoll_pwait": (_flat(1, UPDATES, _EVENT, times=2), _flat(4, READS, _MASK)),
    "epoll_pwait2": (
        _flat(1, UPDATES, _EVENT, times=2), _flat(3, READS, _TIME), _flat(4, READS, _MASK),
    ),
    "nanosleep": (_flat(0, READS, _TIME), _flat(1, UPDATES, _TIME)),
    "clock_nanosleep clock_nanosleep_time64": (_flat(2, READS, _TIME), _flat(3, UPDATES, _TIME)),
    "wait4": (_flat(1, UPDATES, 4), _flat(3, UPDATES, _USAGE)),
    "waitpid": (_flat(1, UPDATES, 4),),
    "waitid": (_flat(2, UPDATES, _SIGINFO), _flat(4, UPDATES, _USAGE)),
    "rt_sigsuspend": (_flat(0, READS, _MASK),),
    "rt_sigtimedwait rt_sigtimedwait_time64": (
        _flat(0, READS, _MASK), _flat(1, UPDATES, _SIGINFO), _flat(2, READS, _TIME),
    ),
    """alarm close close_range dup dup2 dup3 epoll_create epoll_create1 eventfd eventfd2 exit_group
    fadvise64 fallocate fchdir fchmod fchown fdatasync flock fsync ftruncate getegid geteuid getgid
    getpgid getpgrp getpid getppid getpriority getsid gettid getuid inotify_init inotify_init1 kill
    listen lseek membarrier pause pidfd_open sched_get_priority_max sched_get_priority_min
    sched_getscheduler sched_yield set_robust_list set_tid_address setpgid setpriority setsid
    shutdown socket sync syncfs tee tgkill timerfd_create tkill umask""": (),
})  # fmt: skip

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

_MAP_FIXED, _MREMAP_FIXED, _FUTEX_PRIVATE = 0x10, 2, 0x80
_FUTEX_WAITS, _FUTEX_WAKES = (0, 9), (1, 3, 4, 10)
SIGNAL_FRAME = 1 << 16


def _remap(*spans: range) -> Footprint:
    return Footprint(tuple(Claim(pages(addresses), REMAPS) for addresses in spans))


def _first_two(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    return _remap(span(*arguments[:2]))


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
    word = Claim(span(address, 4), READS if operation & _FUTEX_PRIVATE else UPDATES)
    if operation & 0x7F in _FUTEX_WAKES:
        return Footprint((word, word._replace(span=span(second, 4))))
    claims = (word, Claim(span(timeout, _TIME), READS))
    if operation & 0x7F in _FUTEX_WAITS:
        return Footprint(claims, until_asleep=True)
    return Footprint((*claims, Claim(word.span, UPDATES), Claim(span(second, 4), UPDATES)))


def _sigreturn(thread: LinuxThread, _: tuple[int, ...]) -> Footprint:
    frame = thread.get(thread.process.arch.sp) - 16
    return Footprint((Claim(span(frame, SIGNAL_FRAME), READS),))


def _direct(_: LinuxThread, arguments: tuple[int, ...]) -> Footprint:
    return Footprint(tuple(Claim(span(a, PAGE), UPDATES) for a in arguments if a >= PAGE))


_SPECIAL: dict[str, Callable[[LinuxThread, tuple[int, ...]], Footprint]] = {
    **dict.fromkeys(_DIRECT, _direct),
    **dict.fromkeys(("mprotect", "pkey_mprotect", "munmap", "madvise", "mseal"), _first_two),
    **dict.fromkeys(("mmap", "mmap2"), _mmap),
    **dict.fromkeys(("futex", "futex_time64"), _futex),
    **dict.fromkeys(("rt_sigreturn", "sigreturn"), _sigreturn),
    **dict.fromkeys(("shmat", "shmdt", "ipc", "remap_file_pages"), lambda *_: EVERY_MAPPING),
    "mremap": _mremap,
    "brk": _brk,
}
# A child must be born without guards, rseq cannot be registered in a closed one, and after a new
# seccomp filter we may be unable to open any.
_OPEN_EVERY_GUARD = frozenset({"fork", "vfork", "clone", "clone3", "rseq", "seccomp", "prctl"})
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
    is_old_select = name == "select" and "_newselect" in thread.process.arch.syscalls.numbers
    if name not in _SHAPES or is_old_select:
        return ANYTHING
    buffers = tuple(buffer for shape in _SHAPES[name] for buffer in shape(thread, arguments))
    claims = tuple(buffer.claim for buffer in buffers)
    if "nanosleep" in name and len(buffers) == 1:  # only the time to sleep, which it reads first
        return Footprint(claims, until_asleep=True)
    return Footprint(claims, buffers)
