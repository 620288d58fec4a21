"""Which of the program's memory a system call may touch.

The kernel fails a call with EFAULT if it meets a closed guard, so guards must be opened or avoided
beforehand. A call that is not listed here is taken to touch everything. That is always safe, and
the tables only make known calls faster.
"""

from collections.abc import Callable
from typing import NamedTuple

from stub.targets import futex
from stub.targets.linux.kernel import procfs
from stub.targets.linux.syscalls import buffers
from stub.targets.linux.syscalls.buffers import PASSES, READS, TIME, UPDATES, Buffers, Claim
from stub.targets.linux.tracee import SPAWNS, AddressSpace, Call, Tracee
from stub.targets.spans import EVERYWHERE, PAGE, bounds, pages, span

# This is more than any page right: the mapping itself changes, so nothing of ours may stay in it.
REMAPS = 0x10
SIGNAL_FRAME = 1 << 16


class Footprint(NamedTuple):
    claims: tuple[Claim, ...]
    # If the call could as well be given copies of its buffers, these are all that it touches.
    buffers: Buffers = ()
    # The call touches nothing once it sleeps, and can be made again if it does after all.
    until_asleep: bool = False


NOTHING = Footprint(())
ANYTHING = Footprint((Claim(EVERYWHERE, UPDATES),))
EVERY_MAPPING = Footprint((Claim(EVERYWHERE, REMAPS),))

# These calls are brief, and point only at names or at structures that hold no addresses.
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


def _remap(*spans: range) -> Footprint:
    return Footprint(tuple(Claim(pages(addresses), REMAPS) for addresses in spans))


def _first_two(arguments: tuple[int, ...]) -> Footprint:
    return _remap(span(*arguments[:2]))


def _mprotect(arguments: tuple[int, ...]) -> Footprint:
    """PROT_GROWSDOWN changes a stack down to its end, and would take a guard for that end."""
    return EVERY_MAPPING if arguments[2] & _PROT_GROWSDOWN else _first_two(arguments)


def _mmap(arguments: tuple[int, ...]) -> Footprint:
    return _first_two(arguments) if arguments[3] & _MAP_FIXED else _remap(range(0))


def _mremap(arguments: tuple[int, ...]) -> Footprint:
    old, old_size, new_size, flags, new = arguments[:5]
    return _remap(span(old, old_size), span(new, new_size if flags & _MREMAP_FIXED else 0))


def _brk(space: AddressSpace, new_end: int) -> Footprint:
    heap = [region for region in space.regions() if region.path == b"[heap]"]
    return _remap(range(new_end, heap[-1].end) if heap and new_end else range(0))


def _futex(arguments: tuple[int, ...]) -> Footprint:
    address, operation, _value, timeout, second = arguments[:5]
    # The kernel takes a shared futex in a read-only anonymous page for a mistake.
    word = Claim(span(address, 4), READS if operation & futex.PRIVATE else UPDATES)
    if operation & futex.OPERATION in futex.WAKES:
        return Footprint((word, word._replace(span=span(second, 4))))
    claims = (word, Claim(span(timeout, TIME), READS))
    if operation & futex.OPERATION in futex.PLAIN_WAITS:
        return Footprint(claims, until_asleep=True)
    return Footprint((*claims, Claim(word.span, UPDATES), Claim(span(second, 4), UPDATES)))


def _direct(arguments: tuple[int, ...]) -> Footprint:
    return Footprint(tuple(Claim(span(a, PAGE), UPDATES) for a in arguments if a >= PAGE))


_BY_ARGUMENTS: dict[str, Callable[[tuple[int, ...]], Footprint]] = {
    **dict.fromkeys(_DIRECT, _direct),
    **dict.fromkeys(("mprotect", "pkey_mprotect"), _mprotect),
    **dict.fromkeys(("munmap", "madvise", "mseal"), _first_two),
    **dict.fromkeys(("mmap", "mmap2"), _mmap),
    **dict.fromkeys(("futex", "futex_time64"), _futex),
    **dict.fromkeys(("shmat", "shmdt", "ipc", "remap_file_pages"), lambda _: EVERY_MAPPING),
    "mremap": _mremap,
}
# A child must be born without guards, rseq cannot be registered in a closed one, and after a new
# seccomp filter we may be unable to open any.
_OPEN_EVERY_GUARD = SPAWNS | {"rseq", "seccomp", "prctl"}
_WRITES = frozenset({"write", "pwrite64", "writev", "pwritev", "pwritev2"})
# For each call that changes a file's contents, this gives the argument that is its descriptor.
_CHANGED_FILE = dict.fromkeys((*_WRITES, "ftruncate", "fallocate", "sendfile"), 0) | {"splice": 2}


def footprint(space: AddressSpace, tracee: Tracee, call: Call, guarded: bool) -> Footprint:
    """`guarded` says whether the space has any guards."""
    name, arguments = call.name, call.arguments
    if name in _WRITES and procfs.link(tracee.tid, f"fd/{arguments[0]}").endswith(b"/mem"):
        return EVERY_MAPPING  # A write through /proc ignores page rights.
    if name in SPAWNS and not procfs.link(tracee.tid, "exe"):
        # /proc will deny us the child too, so we could never take out a trap that it inherited.
        return Footprint((Claim(EVERYWHERE, ~REMAPS), Claim(EVERYWHERE, PASSES)))
    if name in _OPEN_EVERY_GUARD or (guarded and _reads_mappings(tracee, call)):
        return Footprint((Claim(EVERYWHERE, ~REMAPS),))
    if name in _BY_ARGUMENTS:
        return _BY_ARGUMENTS[name](arguments)
    if name == "brk":
        return _brk(space, arguments[0])
    if name in ("rt_sigreturn", "sigreturn"):
        return Footprint((Claim(span(tracee.registers.sp - 16, SIGNAL_FRAME), READS),))
    found = buffers.buffers_of(tracee, call)
    if found is None:
        return ANYTHING
    claims = tuple(buffer.claim for buffer in found)
    if "nanosleep" in name and len(found) == 1:  # It has only the time, which it reads first.
        return Footprint(claims, until_asleep=True)
    return Footprint(claims, found)


def _reads_mappings(tracee: Tracee, call: Call) -> bool:
    """Runtimes find their stack's size in /proc/self/maps, where a guard would split the stack."""
    is_read = call.name in ("read", "pread64")
    return is_read and procfs.link(tracee.tid, f"fd/{call.arguments[0]}").endswith(b"maps")


def written_by_file(space: AddressSpace, tracee: Tracee, call: Call) -> list[range]:
    """Return the mappings of the file that a call writes to. They change, though guarded."""
    if call.name not in _CHANGED_FILE:
        return []
    path = procfs.link(tracee.tid, f"fd/{call.arguments[_CHANGED_FILE[call.name]]}")
    regions = space.regions() if path.startswith(b"/") else ()
    return [bounds(region) for region in regions if region.path == path]
