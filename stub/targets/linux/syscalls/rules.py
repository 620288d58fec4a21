"""Which system calls a filter must stop. These rules err on the side of stopping.

A call that is stopped is followed like any other, and `footprint` then says exactly what it needs.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from mmap import PROT_EXEC, PROT_WRITE
from os import O_RDWR, O_WRONLY

from stub.targets.linux.inject.remote import MAP_FIXED_NOREPLACE
from stub.targets.linux.kernel.siginfo import OUR_FAULT_BITS, OUR_FAULTS
from stub.targets.linux.syscalls import buffers, direct, footprint, monitor
from stub.targets.linux.syscalls.buffers import READS, TIME, UPDATES, Flat, Shape
from stub.targets.linux.tracee import SPAWNS
from stub.targets.pads import filter_tests as tests
from stub.targets.pads.filter_tests import (
    ALWAYS,
    NEVER,
    HasBits,
    IsAmong,
    IsMarked,
    IsOn,
    Rule,
    Touches,
)


class Among(IntEnum):
    """The lists in the filters' table. The last four are switches, which are on unless empty."""

    WRITTEN = 0  # The kernel's writes here would meet a guard or change watched memory.
    READ = 1  # Its reads here would meet a guard.
    CODE = 2  # This code holds something of ours, or a system call.
    REMAPPED = 3  # The mappings of all those, and our own.
    HEAP_ENDS = 4  # A `brk` to one of these would affect them.
    GUARDS = 5
    EVERY_MAPPING = 6  # Any new mapping could matter: to a point that awaits it, or to a limit.
    EVERY_MASK = 7  # Some thread's mask could not be told from blocking all faults or none.
    FILE_WRITES = 8  # Watched memory follows a file.


_ANY = (1 << 64) - 1
_ALWAYS = {*SPAWNS, *monitor.CONFINING, "rseq", "shmat", "shmdt", "remap_file_pages"}
# These give the arguments that hold the path and the flags.
_OPENS = {"open": (0, 1), "openat": (1, 2), "openat2": (1, None), "creat": (0, None)}
TAKE_DESCRIPTORS = frozenset({"close", "dup", "dup2", "dup3", "fcntl", "ioctl"})
RECEIVE_DESCRIPTORS = frozenset({"recvmsg", "recvmmsg", "pidfd_getfd", "open_by_handle_at"})
MAKE_DESCRIPTORS = frozenset({*_OPENS, "dup", "dup2", "dup3", "fcntl"})


def _remaps(argument: int, times: int) -> Touches:
    return Touches(Among.REMAPPED, argument, times=times, more=1)


_NEW_MAPPINGS = (IsOn(Among.EVERY_MAPPING),)
_MAPPING: dict[str, Rule] = {
    "mmap": (
        _NEW_MAPPINGS,
        (HasBits(2, PROT_EXEC),),
        (HasBits(3, footprint.MAP_FIXED | MAP_FIXED_NOREPLACE), _remaps(0, 1)),
    ),
    **dict.fromkeys(
        ("mprotect", "pkey_mprotect"),
        (_NEW_MAPPINGS, (HasBits(2, PROT_EXEC | footprint.PROT_GROWSDOWN),), (_remaps(0, 1),)),
    ),
    **dict.fromkeys(("munmap", "madvise", "mseal"), ((_remaps(0, 1),),)),
    "mremap": (
        _NEW_MAPPINGS,
        (HasBits(3, footprint.MREMAP_FIXED),),
        (_remaps(0, 1),),
        (_remaps(0, 2),),
    ),
    "brk": (_NEW_MAPPINGS, (Touches(Among.HEAP_ENDS, 0),)),
}
# What we know of the program's signal handling stays true if these are seen.
_SIGNALS: dict[str, Rule] = {
    "rt_sigaction": (
        (IsAmong(0, OUR_FAULTS),),
        (HasBits(1, _ANY), IsMarked(0, tests.SIGNAL_MARKS_AT)),
    ),
    "rt_sigprocmask": (
        (HasBits(1, _ANY), IsOn(Among.EVERY_MASK)),
        (HasBits(1, _ANY), tests.PointsAtSomeBits(1, OUR_FAULT_BITS)),
    ),
    "sigaltstack": ((HasBits(0, _ANY),),),
}
_FUTEX = (Flat(0, UPDATES, 4), Flat(3, READS, TIME), Flat(4, UPDATES, 4))
_UNLISTED: Rule = ((IsOn(Among.WRITTEN),),)


@cache
def rule_for(name: str) -> Rule:
    """The name is empty for a call that is newer than our tables."""
    if name == "prlimit64":
        return ((HasBits(2, _ANY),), *_for_shapes(name))
    if not name or name in _ALWAYS:
        return ALWAYS
    if name == "rt_sigreturn":  # A thread is followed for as long as it is in a handler.
        return NEVER
    if name in _MAPPING:
        return _MAPPING[name]
    return (*_for_shapes(name), *_for_descriptors(name), *_SIGNALS.get(name, ()))


def _for_shapes(name: str) -> Iterator[tests.Clause]:
    shapes = _FUTEX if name == "futex" else buffers.SHAPES.get(name, direct.SHAPES.get(name))
    if shapes is None:
        yield from _UNLISTED
    if kinds := direct.ONLY_IF.get(name):
        yield IsOn(Among.WRITTEN), IsAmong(*kinds, wanted=False)
    for shape in shapes or ():
        among = Among.WRITTEN if shape.rights & PROT_WRITE else Among.READ
        yield from ((IsOn(among), test) for test in _tests(shape, among))
        if name in footprint.WRITES:
            yield from ((test,) for test in _tests(shape, Among.CODE))
    if name == "sendmmsg":  # The kernel notes in each header how much it has sent.
        yield IsOn(Among.WRITTEN), Touches(Among.WRITTEN, 1, tests.MESSAGE_SIZE, 2)


def _tests(shape: Shape, among: Among) -> Iterator[tests.Test]:
    match shape:
        case Flat(index, _, size, times, more):
            yield Touches(among, index, size, times, more)
        case buffers.Events():
            yield Touches(among, 1, buffers.LARGEST_EVENT, 2)
        case buffers.DescriptorSet(index):
            yield Touches(among, index, times=0, more=8)
        case buffers.Vector(index, _, count):
            yield Touches(among, index, 16 * (count or 1), None if count else index + 1)
            yield tests.PiecesTouch(among, index, count)
        case buffers.Messages(_, times):
            yield tests.MessagesTouch(among, 1, times)


def _for_descriptors(name: str) -> Iterator[tests.Clause]:
    """A descriptor is marked if `footprint` or `background` would take an interest in its file."""
    if name in _OPENS:
        path, flags = _OPENS[name]
        writes = () if flags is None else (HasBits(flags, O_WRONLY | O_RDWR),)
        yield *writes, IsOn(Among.FILE_WRITES)
        yield *writes, tests.NamesPath(path, None, (b"mem",))
        yield IsOn(Among.GUARDS), tests.NamesPath(path, b"/dev", footprint.ENDINGS_OF_MEMORY_FILES)
    if name in RECEIVE_DESCRIPTORS:
        yield (IsOn(Among.FILE_WRITES),)
    if name in TAKE_DESCRIPTORS:
        yield (IsMarked(0),)
    if name in footprint.WRITTEN_FILE:
        yield (IsMarked(footprint.WRITTEN_FILE[name]),)
    if name in footprint.READ_FILE:
        yield IsOn(Among.GUARDS), IsMarked(footprint.READ_FILE[name])
