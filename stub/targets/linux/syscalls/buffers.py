"""Where the buffers of a system call lie, for the calls that could as well be given copies."""

from collections.abc import Callable, Iterator
from mmap import PROT_READ, PROT_WRITE
from typing import NamedTuple

from stub.targets.linux.tracee import Call, Tracee
from stub.targets.spans import span

READS, UPDATES = PROT_READ, PROT_READ | PROT_WRITE
# This is the right to run the instruction that is under a trap or a jump.
PASSES = 0x20
_MOST_ENTRIES = 1024


class Claim(NamedTuple):
    """Memory that a thread is about to use, and the rights that it needs there."""

    span: range
    rights: int


class Buffer(NamedTuple):
    """A claim, and where the call finds its address: an argument, or a word in another buffer."""

    claim: Claim
    argument: int | None
    stored_at: int | None = None
    # The call fills such buffers in order, with so many bytes for each unit of its result.
    unit: int = 0


Buffers = tuple[Buffer, ...]
Shape = Callable[[Tracee, tuple[int, ...]], Iterator[Buffer]]


def _flat(index: int, rights: int, size: int = 1, times: int | None = None, more: int = 0) -> Shape:
    """Argument `index` points at `size` bytes, multiplied by argument `times`, plus `more`."""

    def shape(_: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        length = size if times is None else size * arguments[times] + more
        if arguments[index]:
            yield Buffer(Claim(span(arguments[index], length), rights), index)

    return shape


def _counted(inner: Shape, unit: int = 1) -> Shape:
    def shape(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        return (buffer._replace(unit=unit) for buffer in inner(tracee, arguments))

    return shape


def _events(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
    size = tracee.arch.syscalls.epoll_event_size
    return _counted(_flat(1, UPDATES, size, times=2), size)(tracee, arguments)


def _descriptor_set(index: int) -> Shape:
    def shape(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        return _flat(index, UPDATES, (arguments[0] % (1 << 32) + 63) // 64 * 8)(tracee, arguments)

    return shape


def _pieces(tracee: Tracee, address: int, count: int, rights: int) -> Iterator[Buffer]:
    """Give the buffers that an array of `struct iovec` points at."""
    words = tracee.read_words(address, 2 * min(count, _MOST_ENTRIES))
    for index in range(0, len(words), 2):
        if words[index]:
            place = address + index * tracee.arch.word_size
            yield Buffer(Claim(span(words[index], words[index + 1]), rights), None, place, 1)


def _vector(index: int, rights: int, count: int | None = None) -> Shape:
    def shape(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        entries = arguments[index + 1] if count is None else count
        yield from _flat(index, READS, 2 * tracee.arch.word_size * entries)(tracee, arguments)
        yield from _pieces(tracee, arguments[index], entries, rights)

    return shape


def _message_parts(tracee: Tracee, header: int, rights: int) -> Iterator[Buffer]:
    """Give the buffers that a `struct msghdr` points at."""
    word = tracee.arch.word_size
    name, _, vector, count, control, control_length = tracee.read_words(header, 6)
    parts = (
        (name, _ADDRESS, rights),
        (vector, 2 * word * count, READS),
        (control, control_length, rights),
    )
    for index, (address, length, needed) in enumerate(parts):
        if address:
            yield Buffer(Claim(span(address, length), needed), None, header + 2 * word * index)
    yield from _pieces(tracee, vector, count, rights)


def _message(rights: int) -> Shape:
    def shape(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        yield from _flat(1, rights, 7 * tracee.arch.word_size)(tracee, arguments)
        yield from _message_parts(tracee, arguments[1], rights)

    return shape


def _messages(rights: int) -> Shape:
    def shape(tracee: Tracee, arguments: tuple[int, ...]) -> Iterator[Buffer]:
        size, count = 8 * tracee.arch.word_size, min(arguments[2], _MOST_ENTRIES)
        yield from _flat(1, UPDATES, size * count)(tracee, arguments)
        for header in range(arguments[1], arguments[1] + size * count, size):
            yield from (b._replace(unit=0) for b in _message_parts(tracee, header, rights))

    return shape


# Generous sizes do no harm: only what the kernel changes is ever copied back.
TIME, _MASK, _ADDRESS, _SIGINFO, _USAGE = 16, 8, 128, 128, 144

# These are the calls that can block or move much data, and those that touch no memory.
_GROUPS: dict[str, tuple[Shape, ...]] = {
    "read pread64 getdents getdents64": (_counted(_flat(1, UPDATES, times=2)),),
    "write pwrite64": (_flat(1, READS, times=2),),
    "readv preadv preadv2": (_vector(1, UPDATES),),
    "writev pwritev pwritev2": (_vector(1, READS),),
    "getrandom getcwd": (_counted(_flat(0, UPDATES, times=1)),),
    "recvfrom": (
        _counted(_flat(1, UPDATES, times=2)), _flat(4, UPDATES, _ADDRESS), _flat(5, UPDATES, 4),
    ),
    "recvmmsg": (_messages(UPDATES), _flat(4, UPDATES, TIME)),
    "sendmmsg": (_messages(READS),),
    "msgrcv": (_flat(1, UPDATES, times=2, more=8),),
    "msgsnd": (_flat(1, READS, times=2, more=8),),
    "semop": (_flat(1, READS, 6, times=2),),
    "semtimedop": (_flat(1, READS, 6, times=2), _flat(3, READS, TIME)),
    "mq_timedreceive": (
        _counted(_flat(1, UPDATES, times=2)), _flat(3, UPDATES, 4), _flat(4, READS, TIME),
    ),
    "mq_timedsend": (_flat(1, READS, times=2), _flat(4, READS, TIME)),
    "sendto": (_flat(1, READS, times=2), _flat(4, READS, _ADDRESS)),
    "recvmsg": (_message(UPDATES),),
    "sendmsg": (_message(READS),),
    "accept accept4": (_flat(1, UPDATES, _ADDRESS), _flat(2, UPDATES, 4)),
    "connect": (_flat(1, READS, _ADDRESS),),
    "poll": (_flat(0, UPDATES, 8, times=1),),
    "ppoll ppoll_time64": (
        _flat(0, UPDATES, 8, times=1), _flat(2, UPDATES, TIME), _flat(3, READS, _MASK),
    ),
    "select _newselect": (*map(_descriptor_set, (1, 2, 3)), _flat(4, UPDATES, TIME)),
    "pselect6 pselect6_time64": (
        *map(_descriptor_set, (1, 2, 3)), _flat(4, UPDATES, TIME), _vector(5, READS, count=1),
    ),
    "epoll_wait": (_events,),
    "epoll_pwait": (_events, _flat(4, READS, _MASK)),
    "epoll_pwait2": (
        _events, _flat(3, READS, TIME), _flat(4, READS, _MASK),
    ),
    "nanosleep": (_flat(0, READS, TIME), _flat(1, UPDATES, TIME)),
    "clock_nanosleep clock_nanosleep_time64": (_flat(2, READS, TIME), _flat(3, UPDATES, TIME)),
    "wait4": (_counted(_flat(1, UPDATES, 4), 4), _flat(3, UPDATES, _USAGE)),
    "waitpid": (_counted(_flat(1, UPDATES, 4), 4),),
    "waitid": (_flat(2, UPDATES, _SIGINFO), _flat(4, UPDATES, _USAGE)),
    "rt_sigsuspend": (_flat(0, READS, _MASK),),
    "rt_sigtimedwait rt_sigtimedwait_time64": (
        _flat(0, READS, _MASK), _counted(_flat(1, UPDATES, _SIGINFO), _SIGINFO),
        _flat(2, READS, TIME),
    ),
    """alarm close close_range dup dup2 dup3 epoll_create epoll_create1 eventfd eventfd2
    fadvise64 fallocate fchdir fchmod fchown fdatasync flock fsync ftruncate getegid geteuid getgid
    getpgid getpgrp getpid getppid getpriority getsid gettid getuid inotify_init inotify_init1 kill
    listen lseek membarrier pause pidfd_open sched_get_priority_max sched_get_priority_min
    sched_getscheduler sched_yield set_robust_list set_tid_address setpgid setpriority setsid
    shutdown socket sync syncfs tee tgkill timerfd_create tkill umask""": (),
}  # fmt: skip
_SHAPES = {name: shapes for names, shapes in _GROUPS.items() for name in names.split()}


def buffers_of(tracee: Tracee, call: Call) -> Buffers | None:
    """Return all that the call touches, or None if the call is not listed here."""
    is_old_select = call.name == "select" and "_newselect" in tracee.arch.syscalls.numbers
    # Unlike the calls that are like it, `recvmmsg` takes any number of entries.
    is_endless = call.name == "recvmmsg" and call.arguments[2] > _MOST_ENTRIES
    if call.name not in _SHAPES or is_old_select or is_endless or call.is_compat:
        return None
    return tuple(buffer for shape in _SHAPES[call.name] for buffer in shape(tracee, call.arguments))
