"""The calls that seldom wait, and point only at names or at structures that hold no addresses."""

from stub.targets.linux.syscalls.buffers import READS, TIME, UPDATES, Flat, Shape
from stub.targets.linux.tracee import Call
from stub.targets.spans import PAGE

_STAT = 256
# Any of the six arguments may point at up to a page, which the call may change.
ANY_ARGUMENT = tuple(Flat(place, UPDATES, PAGE) for place in range(6))

# The calls that services make often are given exactly, so that they seldom seem to meet a point.
_GROUPS: dict[str, tuple[Shape, ...]] = {
    "access chdir creat open unlink": (Flat(0, READS, PAGE),),
    "faccessat faccessat2 openat unlinkat": (Flat(1, READS, PAGE),),
    "clock_gettime clock_gettime64": (Flat(1, UPDATES, TIME),),
    "epoll_ctl": (Flat(3, READS, 16),),
    "fcntl fcntl64": (Flat(2, UPDATES, 32),),
    "fstat fstat64 getrusage": (Flat(1, UPDATES, _STAT),),
    "lstat lstat64 stat stat64": (Flat(0, READS, PAGE), Flat(1, UPDATES, _STAT)),
    "fstatat64 newfstatat": (Flat(1, READS, PAGE), Flat(2, UPDATES, _STAT)),
    "statx": (Flat(1, READS, PAGE), Flat(4, UPDATES, 4 * _STAT)),
    "getpeername getsockname": (Flat(1, UPDATES, 128), Flat(2, UPDATES, 4)),
    "getsockopt": (Flat(3, UPDATES, PAGE), Flat(4, UPDATES, 4)),
    "setsockopt": (Flat(3, UPDATES, 8),),
    "ioctl": (Flat(2, UPDATES, 64),),
    "rt_sigaction": (Flat(1, READS, 32), Flat(2, UPDATES, 32)),
    "rt_sigprocmask": (Flat(1, READS, 8), Flat(2, UPDATES, 8)),
    "sendfile sendfile64": (Flat(2, UPDATES, 8),),
    "copy_file_range splice": (Flat(1, UPDATES, 8), Flat(3, UPDATES, 8)),
    """bind capget chmod chown clock_getres fchmodat fchownat fstatfs getcpu getitimer getresgid
    getresuid getrlimit gettimeofday inotify_add_watch link linkat memfd_create mkdir mkdirat
    mknodat openat2 pidfd_send_signal pipe pipe2 prlimit64 readlink readlinkat rename renameat
    renameat2 rmdir rt_sigpending rt_sigqueueinfo rt_tgsigqueueinfo sched_getaffinity
    sched_getparam sched_setaffinity setitimer sigaltstack signalfd4 socketpair statfs symlink
    symlinkat sysinfo time timer_create timer_gettime timer_settime timerfd_gettime
    timerfd_settime times truncate uname utimensat""": ANY_ARGUMENT,
}  # fmt: skip
SHAPES = {name: shapes for names, shapes in _GROUPS.items() for name in names.split()}

_TCGETS, _TIOCGWINSZ, _FIONREAD, _FIONBIO, _FIOCLEX = 0x5401, 0x5413, 0x541B, 0x5421, 0x5451
# These calls are of this kind only if the argument at a place has one of some values.
ONLY_IF = {
    "ioctl": (1, (_TCGETS, _TIOCGWINSZ, _FIONREAD, _FIONBIO, _FIOCLEX)),
    "getsockopt": (2, (1, 2, 3, 4, 7, 8, 9, 11)),  # As for TCP_NODELAY, SO_ERROR and TCP_INFO.
    "setsockopt": (4, (1, 4, 8)),  # No value of these lengths holds an address.
}


def shapes_of(call: Call, word_size: int) -> tuple[Shape, ...] | None:
    """Return None if the call is not of this kind."""
    if call.name in ONLY_IF:
        place, values = ONLY_IF[call.name]
        if call.is_compat or word_size < 8 or call.arguments[place] % (1 << 32) not in values:
            return None
    return SHAPES.get(call.name)
