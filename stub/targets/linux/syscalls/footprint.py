"""Which of the program's memory a system call may touch.

The kernel fails a call with EFAULT if it meets a closed guard, so guards must be opened or avoided
beforehand. A call that is not listed here is taken to touch everything. That is always safe, and
the tables only make known calls faster.
"""

import re
from collections.abc import Callable, Iterable
from mmap import PROT_WRITE
from typing import NamedTuple

from stub.targets import futex
from stub.targets.linux.kernel import procfs
from stub.targets.linux.syscalls import buffers, direct
from stub.targets.linux.syscalls.buffers import PASSES, READS, TIME, UPDATES, Buffers, Claim
from stub.targets.linux.tracee import SPAWNS, AddressSpace, Call, Tracee
from stub.targets.linux.tracee.handlers import SIGNAL_FRAME
from stub.targets.spans import EVERYWHERE, PAGE, bounds, overlapping, pages, span, untagged

# This is more than any page right: the mapping itself changes, so nothing of ours may stay in it.
REMAPS = 0x10


class Footprint(NamedTuple):
    claims: tuple[Claim, ...]
    # If the call could as well be given copies of its buffers, these are all that it touches.
    buffers: Buffers = ()
    # The call touches nothing once it sleeps, and can be made again if it does after all.
    until_asleep: bool = False
    # The claims are what the call uses, and not just a guess that is sure to cover that.
    is_exact: bool = False
    # Our pads and free scratch must be unmapped for the call, and within these, all of our memory.
    evicts: tuple[range, ...] = ()

    def remapped(self) -> list[range]:
        return [claim.span for claim in self.claims if claim.rights & REMAPS]

    def written(self) -> list[range]:
        return [claim.span for claim in self.claims if claim.rights & (PROT_WRITE | REMAPS)]


NOTHING = Footprint(())
ANYTHING = Footprint((Claim(EVERYWHERE, UPDATES),))
EVERY_GUARD = Footprint((Claim(EVERYWHERE, ~REMAPS),))
EVERY_MAPPING = Footprint((Claim(EVERYWHERE, REMAPS),))
EVICTION = EVERY_MAPPING._replace(evicts=(range(0),))

MAP_FIXED, MREMAP_FIXED = 0x10, 2
PROT_GROWSDOWN = 1 << 24
_PR_SET_SECCOMP = 22
_POLLFD_SIZE, _MOST_POLLED = 8, 1 << 20
_MSG_ZEROCOPY = 1 << 26


def _remap(*spans: range) -> Footprint:
    return Footprint(tuple(Claim(pages(addresses), REMAPS) for addresses in spans))


def _first_two(arguments: tuple[int, ...]) -> Footprint:
    return _remap(span(*arguments[:2]))


def _mprotect(arguments: tuple[int, ...]) -> Footprint:
    """PROT_GROWSDOWN changes a stack down to its end, and would take a guard for that end."""
    return EVERY_MAPPING if arguments[2] & PROT_GROWSDOWN else _first_two(arguments)


def _mmap(arguments: tuple[int, ...]) -> Footprint:
    return _first_two(arguments) if arguments[3] & MAP_FIXED else _remap(range(0))


def _mremap(arguments: tuple[int, ...]) -> Footprint:
    """With no old size, it maps the same pages again, with the rights that they have just then."""
    old, old_size, new_size, flags, new = arguments[:5]
    target = span(new, new_size if flags & MREMAP_FIXED else 0)
    return _remap(span(old, old_size or new_size), target)


def _brk(space: AddressSpace, new_end: int) -> Footprint:
    """A guard on the heap's last page would make what is added a mapping of its own."""
    if not new_end:
        return _remap(range(0))
    heap_end = space.heap_end(new_end)
    return _remap(range(heap_end - 1, new_end) if new_end > heap_end else range(new_end, heap_end))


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


def _restart(arguments: tuple[int, ...]) -> Footprint:
    """It goes on with a sleep, a futex or a `poll` that we have not seen, and has its arguments."""
    claims, count = _direct(arguments[:4]).claims, arguments[1]
    if count <= _MOST_POLLED:
        claims += (Claim(span(arguments[0], _POLLFD_SIZE * count), UPDATES),)
    return Footprint(claims)


def _prctl(arguments: tuple[int, ...]) -> Footprint:
    return EVICTION if arguments[0] % (1 << 32) == _PR_SET_SECCOMP else EVERY_GUARD


def _prlimit(arguments: tuple[int, ...]) -> Footprint:
    return EVERY_GUARD if arguments[2] else _direct(arguments)


# These calls can make, move or change mappings.
_MAPPING: dict[str, Callable[[tuple[int, ...]], Footprint]] = {
    **dict.fromkeys(("mprotect", "pkey_mprotect"), _mprotect),
    **dict.fromkeys(("munmap", "madvise", "mseal"), _first_two),
    **dict.fromkeys(("mmap", "mmap2"), _mmap),
    **dict.fromkeys(("shmat", "shmdt", "remap_file_pages"), lambda _: EVERY_MAPPING),
    "mremap": _mremap,
}
MAPPING_CALLS = frozenset({*_MAPPING, "brk", "mlockall"})
_BY_ARGUMENTS: dict[str, Callable[[tuple[int, ...]], Footprint]] = {
    **_MAPPING,
    **dict.fromkeys(("futex", "futex_time64"), _futex),
    # A child must be born without guards, and rseq cannot be registered in a closed one. The
    # others can take away our means to open a guard, or to unmap our memory.
    **dict.fromkeys((*SPAWNS, "rseq", "setrlimit", "personality"), lambda _: EVERY_GUARD),
    "prctl": _prctl,
    "restart_syscall": _restart,
    "prlimit64": _prlimit,
    "seccomp": lambda _: EVICTION,
}
WRITES = frozenset({"write", "pwrite64", "writev", "pwritev", "pwritev2"})
# These give the argument that is the descriptor which a call writes to, or reads from.
WRITTEN_FILE = {
    **dict.fromkeys((*WRITES, "ftruncate", "fallocate", "sendfile", "sendfile64"), 0),
    **dict.fromkeys(("splice", "copy_file_range"), 2),
}
READ_FILE = {
    **dict.fromkeys(("read", "pread64", "readv", "preadv", "preadv2", "splice"), 0),
    **dict.fromkeys(("sendfile", "sendfile64"), 1),
}
_FLAGS_OF_SEND = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
# What is written to these devices holds addresses, which later reads use too.
_TAKES_ADDRESSES = re.compile(rb"/dev/(sg\d|infiniband/)")
# These show the mappings, which a guard splits, or read the memory with its page rights.
_SHOWS_MEMORY = re.compile(rb"/proc/.*(maps|_rollup|/cmdline|/environ|/status|/statm)$")
ENDINGS_OF_MEMORY_FILES = (b"aps", b"lup", b"ine", b"ron", b"tus", b"atm")
_FUTEX_WAITER, _MOST_WAITERS = 3, 128


def _is_own_memory(path: bytes) -> bool:
    return path.startswith(b"/proc/") and path.endswith(b"/mem")


def is_telling(path: bytes) -> bool:
    """Whether a call on this file can touch more than its buffers."""
    return _is_own_memory(path) or bool(_SHOWS_MEMORY.match(path) or _TAKES_ADDRESSES.match(path))


def footprint(space: AddressSpace, tracee: Tracee, call: Call, guarded: bool) -> Footprint:
    """`guarded` says whether the space has any guards."""
    found = _by_file(space, tracee, call, guarded) or _by_call(space, tracee, call)
    if all(claim.span.start == untagged(claim.span.start) for claim in found.claims):
        return found
    # A copy would hide from the kernel a tag that it may refuse.
    plain = (Claim(span(untagged(s.start), s.stop - s.start), rights) for s, rights in found.claims)
    return found._replace(claims=tuple(plain), buffers=())


def _by_file(space: AddressSpace, tracee: Tracee, call: Call, guarded: bool) -> Footprint | None:
    if call.name in WRITES:
        path = _file(space, tracee, call, WRITTEN_FILE)
        if _is_own_memory(path):
            return EVERY_MAPPING  # A write through /proc ignores page rights.
    elif guarded and call.name in READ_FILE:
        path = _file(space, tracee, call, READ_FILE)
        if _SHOWS_MEMORY.match(path):
            return EVERY_GUARD
    else:
        return None
    return ANYTHING if _TAKES_ADDRESSES.match(path) else None


def _by_call(space: AddressSpace, tracee: Tracee, call: Call) -> Footprint:
    name, arguments = call.operation, call.arguments
    # We know nothing of a new call, and i386's old `mmap` has its arguments in memory.
    if not name or (name == "mmap" and "mmap2" in tracee.syscall.abi_of(call).numbers):
        return EVERY_MAPPING
    if name in SPAWNS and not procfs.link(tracee.tid, "exe"):
        # /proc will deny us the child too, so we could not take out a trap that it inherited.
        return Footprint((*EVERY_GUARD.claims, Claim(EVERYWHERE, PASSES)))
    if name in _BY_ARGUMENTS:
        return _BY_ARGUMENTS[name](arguments)
    if name == "brk":
        return _brk(space, arguments[0])
    if name in ("rt_sigreturn", "sigreturn"):
        return Footprint((Claim(span(tracee.registers.sp - 16, SIGNAL_FRAME), READS),))
    if (found := buffers.buffers_of(tracee, call)) is not None:
        return _of_buffers(call, found)
    return _without_copies(tracee, call)


def _without_copies(tracee: Tracee, call: Call) -> Footprint:
    arguments, shapes = call.arguments, direct.shapes_of(call, tracee.arch.word_size)
    if call.name == "futex_waitv":
        return _futex_waitv(tracee, arguments)
    if call.name == "vmsplice" and not call.is_compat:  # The kernel goes on using the pages.
        shapes = (buffers.Vector(1, UPDATES),)
    if shapes is None:
        return ANYTHING
    found = buffers.of_shapes(shapes, tracee, arguments)
    return Footprint(tuple(each.claim for each in found if each.claim.span.start >= PAGE))


def _futex_waitv(tracee: Tracee, arguments: tuple[int, ...]) -> Footprint:
    waiters, count, _, timeout = arguments[:4]
    words = tracee.read_words(waiters, _FUTEX_WAITER * min(count % (1 << 32), _MOST_WAITERS), 8)
    claims = (Claim(span(address, 4), UPDATES) for address in words[1::_FUTEX_WAITER])
    own = Claim(span(waiters, 8 * len(words)), READS), Claim(span(timeout, TIME), READS)
    return Footprint((*own, *claims), until_asleep=True)


def _of_buffers(call: Call, found: Buffers) -> Footprint:
    claims = tuple(buffer.claim for buffer in found)
    if "nanosleep" in call.name and len(found) == 1:  # It has only the time, which it reads first.
        return Footprint(claims, until_asleep=True, is_exact=True)
    if call.name in _FLAGS_OF_SEND and call.arguments[_FLAGS_OF_SEND[call.name]] & _MSG_ZEROCOPY:
        return Footprint(claims, is_exact=True)  # The kernel goes on using the pages afterwards.
    if call.name in WRITES:  # Code that the program writes to a file must be its own.
        claims += tuple(Claim(claim.span, PASSES) for claim in claims)
    return Footprint(claims, found, is_exact=True)


def _file(space: AddressSpace, tracee: Tracee, call: Call, places: dict[str, int]) -> bytes:
    return space.descriptors.path(tracee.tid, call.arguments[places[call.name]])


def newly_mapped(call: Call, result: int) -> range:
    """Return what a call has mapped at an address of the kernel's choice."""
    size = {"mmap": 1, "mmap2": 1, "mremap": 2}.get(call.name)
    return span(result, call.arguments[size]) if size and result > 0 else range(0)


def written_by_file(
    space: AddressSpace, tracee: Tracee, call: Call, watched: Iterable[range]
) -> list[range]:
    """Return the watched mappings of the file that a call writes to. No guard stops that."""
    path = _file(space, tracee, call, WRITTEN_FILE) if call.name in WRITTEN_FILE else b""
    regions = space.regions_under_points() if path.startswith(b"/") else ()
    under = (region for each in watched for region in overlapping(regions, each))
    return [bounds(region) for region in under if region.path == path]
