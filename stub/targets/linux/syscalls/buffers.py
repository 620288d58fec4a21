"""Where the buffers of a system call lie, for the calls that could as well be given copies."""

from collections.abc import Iterator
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
Arguments = tuple[int, ...]
LARGEST_EVENT = 16


class Flat(NamedTuple):
    """Argument `place` points at `size` bytes, multiplied by argument `times`, plus `more`."""

    place: int
    rights: int
    size: int = 1
    times: int | None = None
    more: int = 0
    unit: int = 0

    def buffers(self, _: Tracee, arguments: Arguments) -> Iterator[Buffer]:
        place, rights, size, times, more, unit = self
        length = size if times is None else size * arguments[times] + more
        if arguments[place]:
            yield Buffer(Claim(span(arguments[place], length), rights), place, None, unit)


class Events(NamedTuple):
    rights: int = UPDATES

    def buffers(self, tracee: Tracee, arguments: Arguments) -> Iterator[Buffer]:
        size = tracee.arch.syscalls.epoll_event_size
        return Flat(1, self.rights, size, times=2, unit=size).buffers(tracee, arguments)


class DescriptorSet(NamedTuple):
    place: int
    rights: int = UPDATES

    def buffers(self, tracee: Tracee, arguments: Arguments) -> Iterator[Buffer]:
        size = (arguments[0] % (1 << 32) + 63) // 64 * 8
        return Flat(self.place, self.rights, size).buffers(tracee, arguments)


class Vector(NamedTuple):
    """An array of `struct iovec`, whose length is the next argument unless it is fixed."""

    place: int
    rights: int
    length: int | None = None

    def buffers(self, tracee: Tracee, arguments: Arguments) -> Iterator[Buffer]:
        entries = arguments[self.place + 1] if self.length is None else self.length
        array = Flat(self.place, READS, 2 * tracee.arch.word_size * entries)
        yield from array.buffers(tracee, arguments)
        yield from _pieces(tracee, arguments[self.place], entries, self.rights)


class Messages(NamedTuple):
    """A `struct msghdr`, or as many `struct mmsghdr` as the argument at `times` says."""

    rights: int
    times: int | None = None

    def buffers(self, tracee: Tracee, arguments: Arguments) -> Iterator[Buffer]:
        word, first = tracee.arch.word_size, arguments[1]
        if self.times is None:
            yield from Flat(1, self.rights, 7 * word).buffers(tracee, arguments)
            yield from _message_parts(tracee, first, self.rights)
            return
        size = 8 * word * min(arguments[self.times], _MOST_ENTRIES)
        yield from Flat(1, UPDATES, size).buffers(tracee, arguments)
        for header in range(first, first + size, 8 * word):
            yield from (b._replace(unit=0) for b in _message_parts(tracee, header, self.rights))


Shape = Flat | Events | DescriptorSet | Vector | Messages


def _pieces(tracee: Tracee, address: int, count: int, rights: int) -> Iterator[Buffer]:
    """Give the buffers that an array of `struct iovec` points at."""
    words = tracee.read_words(address, 2 * min(count, _MOST_ENTRIES))
    for index in range(0, len(words), 2):
        if words[index]:
            place = address + index * tracee.arch.word_size
            yield Buffer(Claim(span(words[index], words[index + 1]), rights), None, place, 1)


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


# Generous sizes do no harm: only what the kernel changes is ever copied back.
TIME, _MASK, _ADDRESS, _SIGINFO, _USAGE = 16, 8, 128, 128, 144

# These are the calls that can block or move much data, and those that touch no memory.
_GROUPS: dict[str, tuple[Shape, ...]] = {
    "read pread64 getdents getdents64": (Flat(1, UPDATES, times=2, unit=1),),
    "write pwrite64": (Flat(1, READS, times=2),),
    "readv preadv preadv2": (Vector(1, UPDATES),),
    "writev pwritev pwritev2": (Vector(1, READS),),
    "getrandom getcwd": (Flat(0, UPDATES, times=1, unit=1),),
    "recvfrom": (
        Flat(1, UPDATES, times=2, unit=1), Flat(4, UPDATES, _ADDRESS), Flat(5, UPDATES, 4),
    ),
    "recvmmsg": (Messages(UPDATES, 2), Flat(4, UPDATES, TIME)),
    "sendmmsg": (Messages(READS, 2),),
    "msgrcv": (Flat(1, UPDATES, times=2, more=8),),
    "msgsnd": (Flat(1, READS, times=2, more=8),),
    "semop": (Flat(1, READS, 6, times=2),),
    "semtimedop": (Flat(1, READS, 6, times=2), Flat(3, READS, TIME)),
    "mq_timedreceive": (
        Flat(1, UPDATES, times=2, unit=1), Flat(3, UPDATES, 4), Flat(4, READS, TIME),
    ),
    "mq_timedsend": (Flat(1, READS, times=2), Flat(4, READS, TIME)),
    "sendto": (Flat(1, READS, times=2), Flat(4, READS, _ADDRESS)),
    "recvmsg": (Messages(UPDATES),),
    "sendmsg": (Messages(READS),),
    "accept accept4": (Flat(1, UPDATES, _ADDRESS), Flat(2, UPDATES, 4)),
    "connect": (Flat(1, READS, _ADDRESS),),
    "poll": (Flat(0, UPDATES, 8, times=1),),
    "ppoll ppoll_time64": (
        Flat(0, UPDATES, 8, times=1), Flat(2, UPDATES, TIME), Flat(3, READS, _MASK),
    ),
    "select _newselect": (*map(DescriptorSet, (1, 2, 3)), Flat(4, UPDATES, TIME)),
    "pselect6 pselect6_time64": (
        *map(DescriptorSet, (1, 2, 3)), Flat(4, UPDATES, TIME), Vector(5, READS, length=1),
    ),
    "epoll_wait": (Events(),),
    "epoll_pwait": (Events(), Flat(4, READS, _MASK)),
    "epoll_pwait2": (
        Events(), Flat(3, READS, TIME), Flat(4, READS, _MASK),
    ),
    "nanosleep": (Flat(0, READS, TIME), Flat(1, UPDATES, TIME)),
    "clock_nanosleep clock_nanosleep_time64": (Flat(2, READS, TIME), Flat(3, UPDATES, TIME)),
    "wait4": (Flat(1, UPDATES, 4, unit=4), Flat(3, UPDATES, _USAGE)),
    "waitpid": (Flat(1, UPDATES, 4, unit=4),),
    "waitid": (Flat(2, UPDATES, _SIGINFO), Flat(4, UPDATES, _USAGE)),
    "rt_sigsuspend": (Flat(0, READS, _MASK),),
    "rt_sigtimedwait rt_sigtimedwait_time64": (
        Flat(0, READS, _MASK), Flat(1, UPDATES, _SIGINFO, unit=_SIGINFO),
        Flat(2, READS, TIME),
    ),
    "io_getevents": (Flat(3, UPDATES, 32, times=2, unit=32), Flat(4, READS, TIME)),
    "io_pgetevents io_pgetevents_time64": (
        Flat(3, UPDATES, 32, times=2, unit=32), Flat(4, READS, TIME), Vector(5, READS, length=1),
    ),
    """alarm close close_range dup dup2 dup3 epoll_create epoll_create1 eventfd eventfd2
    fadvise64 fallocate fchdir fchmod fchown fdatasync flock fsync ftruncate getegid geteuid getgid
    getpgid getpgrp getpid getppid getpriority getsid gettid getuid inotify_init inotify_init1 kill
    listen lseek membarrier pause pidfd_open sched_get_priority_max sched_get_priority_min
    sched_getscheduler sched_yield set_robust_list set_tid_address setpgid setpriority setsid
    shutdown socket sync syncfs tee tgkill timerfd_create tkill umask inotify_rm_watch readahead
    sync_file_range timer_delete timer_getoverrun""": (),
}  # fmt: skip
SHAPES = {name: shapes for names, shapes in _GROUPS.items() for name in names.split()}


def buffers_of(tracee: Tracee, call: Call) -> Buffers | None:
    """Return all that the call touches, or None if the call is not listed here."""
    is_old_select = call.name == "select" and "_newselect" in tracee.arch.syscalls.numbers
    # Unlike the calls that are like it, `recvmmsg` takes any number of entries.
    is_endless = call.name == "recvmmsg" and call.arguments[2] > _MOST_ENTRIES
    if call.name not in SHAPES or is_old_select or is_endless or call.is_compat:
        return None
    return of_shapes(SHAPES[call.name], tracee, call.arguments)


def of_shapes(shapes: tuple[Shape, ...], tracee: Tracee, arguments: Arguments) -> Buffers:
    return tuple(buffer for shape in shapes for buffer in shape.buffers(tracee, arguments))
